"""The jobs that decode: how many there are, and what each loads."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import psutil

from asrtune.models.family import Family
from asrtune.models.runtime import Runtime
from asrtune.stages.experiment import Experiment

if TYPE_CHECKING:
    from asrtune.decoding.transcriber import Transcriber

_MIN_CLIPS_PER_JOB = 32
_JOB_BYTES = 1.5e9


def job_count(experiment: Experiment, model: Path, clips: int) -> int:
    """One job fills a GPU. On a CPU, several of one thread beat one of many, if memory allows.

    On a queue, this machine tells nothing, and --nj decides.
    """
    if experiment.options.nj and os.environ.get("ASRTUNE_BACKEND", "local") != "local":
        return min(experiment.nj, clips)
    most = experiment.ranks if experiment.ngpu else jobs_in_memory(experiment, model, copies=2)
    return max(1, min(most, clips // _MIN_CLIPS_PER_JOB))


def jobs_in_memory(experiment: Experiment, model: Path, copies: int) -> int:
    """How many jobs this machine can run, if each holds so many copies of the weights."""
    weights = sum(file.stat().st_size for file in model.rglob("*") if file.is_file())
    room = psutil.virtual_memory().available // (_JOB_BYTES + copies * weights)
    return max(1, min(experiment.nj, int(room)))


def load(
    experiment: Experiment, family: Family, folder: Path, model_conf: Mapping[str, Any]
) -> "Transcriber":
    """torch is imported only here, so that a job with nothing left to do ends at once."""
    from asrtune.decoding.device import place
    from asrtune.decoding.transcriber import Transcriber

    placement = place(experiment.ngpu > 0, experiment.train.precision)
    model = family.load_recogniser(folder, model_conf).to(placement.device)
    return Transcriber(model, placement, experiment.decode)


def load_fast(experiment: Experiment, folder: Path) -> Runtime | None:
    """For short windows, where the family has a runtime that beats torch at them: on a CPU."""
    if experiment.ngpu or not (fast := experiment.family.fast_path):
        return None
    with TemporaryDirectory(".partial", ".", experiment.folder) as scratch:
        fast.convert(folder, converted := Path(scratch, fast.format))
        conf, beam_size = experiment.train.model_conf, experiment.decode.beam_size
        return fast.load(converted, conf, beam_size, "fp32")
