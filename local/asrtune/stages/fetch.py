"""The start of stage 1 in a recipe: its local/data.sh writes a corpus."""

import subprocess
from pathlib import Path

from asrtune.errors import UserError
from asrtune.files import digest, read_record, remove, write_record
from asrtune.stages.experiment import Experiment


def corpus_folder(experiment: Experiment) -> Path:
    return experiment.dump / "corpus"


def begin(experiment: Experiment) -> int:
    stamp = _stamp(experiment)
    if stamp.exists() and read_record(stamp) == _inputs(experiment):
        return 0
    remove(corpus_folder(experiment))
    return 1


def work(experiment: Experiment, job: int) -> None:
    folder = corpus_folder(experiment)
    folder.mkdir(parents=True, exist_ok=True)
    command = ["bash", "local/data.sh", str(folder), experiment.lang]
    # To standard error, since a caller may be reading the other stream.
    result = subprocess.run(command, cwd=experiment.options.recipe, stdout=2, check=False)
    if result.returncode:
        raise UserError(f"{experiment.options.recipe}/local/data.sh exited {result.returncode}.")


def finish(experiment: Experiment) -> None:
    write_record(_stamp(experiment), _inputs(experiment))


def _stamp(experiment: Experiment) -> Path:
    return corpus_folder(experiment) / ".fetch.json"


def _inputs(experiment: Experiment) -> dict[str, str]:
    script = Path(experiment.options.recipe or "", "local/data.sh")
    return {"script": digest(script.read_bytes()), "lang": experiment.lang}
