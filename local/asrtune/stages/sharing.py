"""The jobs that decode: how many there are, and what each loads."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from asrtune.models.family import Family
from asrtune.stages.experiment import Experiment

if TYPE_CHECKING:
    from asrtune.decoding.transcriber import Transcriber

_MIN_CLIPS_PER_JOB = 32
_JOB_BYTES, _JOB_BYTES_PER_WEIGHT_BYTE = 1.5e9, 2


def job_count(experiment: Experiment, model: Path, clips: int) -> int:
    """One job fills a GPU. On a CPU, several of one thread beat one of many, if memory allows.

    On a queue, this machine tells nothing, and --nj decides.
    """
    if experiment.options.nj and os.environ.get("ASRTUNE_BACKEND", "local") != "local":
        return min(experiment.nj, clips)
    if experiment.ngpu:
        most = experiment.ranks
    else:
        weights = sum(file.stat().st_size for file in model.rglob("*") if file.is_file())
        needed = _JOB_BYTES + _JOB_BYTES_PER_WEIGHT_BYTE * weights
        most = min(experiment.nj, int(psutil.virtual_memory().available // needed))
    return max(1, min(most, clips // _MIN_CLIPS_PER_JOB))


def load(
    experiment: Experiment, family: Family, folder: Path, model_conf: Mapping[str, Any]
) -> "Transcriber":
    """torch is imported only here, so that a job with nothing left to do ends at once."""
    from asrtune.decoding.device import start_accelerator
    from asrtune.decoding.transcriber import Transcriber

    accelerator = start_accelerator(experiment.ngpu > 0, experiment.train.precision)
    model = family.load_recogniser(folder, model_conf).to(accelerator.device)
    return Transcriber(model, accelerator, experiment.decode)
