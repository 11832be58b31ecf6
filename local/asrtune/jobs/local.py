"""The local backend, which runs jobs as child processes that never outlive their caller."""

import os
import subprocess
import time
from collections import deque
from collections.abc import Callable
from datetime import datetime

from asrtune.jobs.request import Job, Request
from asrtune.jobs.resources import core_count, visible_gpus

_POLL_SECONDS = 0.05
# Each job has its own process group, with a watcher that blocks on a pipe from the launcher.
# However the launcher ends, SIGKILL included, the pipe closes and the watcher ends the group.
_WATCHED = '(read -r -u "$1"; kill -TERM 0) & exec bash -o pipefail -c "$2"'


class _Process:
    def __init__(self, job: Job, environment: dict[str, str]) -> None:
        self.job = job
        self._started = time.monotonic()
        lifeline, self._lifeline = os.pipe()
        with open(job.log, "a", encoding="utf-8") as log:
            print(f"# {job.command}\n# Started at {datetime.now():%c}\n#", file=log, flush=True)
            self._process = subprocess.Popen(
                ["bash", "-c", _WATCHED, "job", str(lifeline), job.command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | environment,
                pass_fds=[lifeline],
                start_new_session=True,
            )
        os.close(lifeline)

    def reap(self) -> int | None:
        """Return the exit code as a shell would report it, or None while the job is running."""
        code = self._process.poll()
        if code is None:
            return None
        os.close(self._lifeline)
        code = 128 - code if code < 0 else code
        seconds = time.monotonic() - self._started
        with open(self.job.log, "a", encoding="utf-8") as log:
            ended = f"# Ended (code {code}) at {datetime.now():%c}"
            print(f"{ended}, elapsed time {seconds:.0f} seconds", file=log)
        return code


def run(request: Request, on_poll: Callable[[], None]) -> list[Job]:
    """Run every job to its end, and return those that failed."""
    caller = os.getppid()
    waiting, free = deque(request.jobs), _slots(request)
    running: dict[_Process, dict[str, str]] = {}
    failed = []
    while waiting or running:
        while waiting and free:
            slot = free.pop(0)
            running[_Process(waiting.popleft(), slot)] = slot
        time.sleep(_POLL_SECONDS)
        if os.getppid() != caller:
            raise SystemExit(1)
        for process in list(running):
            if (code := process.reap()) is not None:
                free.append(running.pop(process))
                if code:
                    failed.append(process.job)
        on_poll()
    return failed


def _slots(request: Request) -> list[dict[str, str]]:
    """Return an environment for each concurrent job, with its own GPUs and share of the cores."""
    count = max(1, min(len(request.jobs), request.number("max_jobs_run") or len(request.jobs)))
    each = request.number("gpu")
    gpus = visible_gpus() if each else []
    if gpus:
        count = max(1, min(count, len(gpus) // each))
    asked = request.number("num_threads") or os.environ.get("OMP_NUM_THREADS")
    slots = [{"OMP_NUM_THREADS": str(asked or max(1, core_count() // count))} for _ in range(count)]
    if gpus:
        for n, slot in enumerate(slots):
            slot["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[n * each :][:each])
    return slots
