"""Runs stage 3 on several GPUs or nodes, with a torchrun on each node to start the ranks.

The rendezvous is in files on the shared disk, so that no store listens on the network.
python3 -m asrtune.experiment.ranks {node,rank} FOLDER, where FOLDER holds those files.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from asrtune.errors import UserError, exit_on_user_error
from asrtune.experiment.definition import Experiment
from asrtune.experiment.lock import working_on
from asrtune.files import write_record
from asrtune.training.signals import PATIENCE_SECONDS, Stop, Stopped

_POLL_SECONDS = 0.1
_MODULE = [sys.executable, "-P", "-m", "asrtune.experiment.ranks"]


def launch(experiment: Experiment, stop: Stop) -> None:
    """Start the ranks, and wait until they finish or stop on request."""
    with TemporaryDirectory(prefix=".ranks.", dir=experiment.logs) as folder, stop.deferred():
        write_record(Path(folder, "settings.json"), experiment.model_dump(mode="json"))
        nodes = _start_nodes(experiment, [*_MODULE, "node", folder])
        while not stop.signal and _none_failed(nodes) and any(n.poll() is None for n in nodes):
            time.sleep(_POLL_SECONDS)
        failed = not stop.signal and not _none_failed(nodes)
        for node in nodes:
            node.send_signal(signal.SIGUSR1)  # srun passes this on, but kills on SIGTERM
        for node in nodes:
            node.wait()
    if failed:
        raise UserError("A rank failed, as the log tells. The same command resumes the run.")


def _none_failed(nodes: list["subprocess.Popen[bytes]"]) -> bool:
    return not any(node.poll() for node in nodes)


def _start_nodes(experiment: Experiment, command: list[str]) -> list["subprocess.Popen[bytes]"]:
    count, environment = experiment.options.num_nodes, dict(os.environ)
    threads, sharing = int(environment.get("OMP_NUM_THREADS", "1")), max(experiment.ngpu, 1)
    if count > 1 and int(environment.get("SLURM_JOB_NUM_NODES", "0")) >= count:
        cpus = environment.get("SLURM_CPUS_PER_TASK")
        srun = ["srun", f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"]
        srun += ["--export=ALL", "--kill-on-bad-exit", *([f"--cpus-per-task={cpus}"] * bool(cpus))]
        commands = [srun + command]
    elif count > 1 and experiment.ngpu:
        raise UserError("--num_nodes needs Slurm, and a line for num_nodes in its config.")
    else:
        commands, sharing = [command] * count, sharing * count
        environment.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    environment["OMP_NUM_THREADS"] = str(max(threads // sharing, 1))
    return [subprocess.Popen(words, env=environment) for words in commands]


def _node(experiment: Experiment, folder: Path) -> None:
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    from asrtune.decoding.gpu import require_gpus

    if experiment.ngpu:
        require_gpus(experiment.ngpu)
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    os.environ["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] = str(PATIENCE_SECONDS)  # 2.11 waits only 30 s
    options = {
        "nnodes": experiment.options.num_nodes,
        "nproc-per-node": max(experiment.ngpu, 1),
        "rdzv-backend": "c10d",
        "rdzv-conf": f"store_type=file,join_timeout={PATIENCE_SECONDS}",
        "rdzv-endpoint": folder / "nodes",
        "signals-to-handle": "SIGTERM,SIGUSR1",
    }
    words = [f"--{name}={value}" for name, value in options.items()]
    try:
        with suppress(SignalException):
            torchrun.main([*words, "--no-python", *_MODULE, "rank", str(folder)])
    except ChildFailedError as error:
        number, failure = error.get_first_failure()
        raise UserError(f"Rank {number} ended with code {failure.exitcode}.") from None


def _rank(experiment: Experiment, folder: Path) -> None:
    number, count, stop = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), Stop()
    if number:  # only rank 0 prints
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    with suppress(Stopped), stop.listening():
        from asrtune.experiment.finetune import FineTuning
        from asrtune.training import distributed

        with distributed.process_group(folder / "ranks", number, count, experiment.ngpu > 0):
            FineTuning(experiment, stop).run()


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def main(role: str, folder: str) -> None:
    threading.Thread(target=_die_with, args=[os.getppid()], daemon=True).start()
    experiment = Experiment.load(Path(folder, "settings.json"))
    with working_on(experiment.folder):
        {"node": _node, "rank": _rank}[role](experiment, Path(folder))


if __name__ == "__main__":
    with exit_on_user_error():
        main(*sys.argv[1:])
