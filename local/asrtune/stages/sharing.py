"""Sharing out clips among the jobs that decode them."""

from collections.abc import Sequence
from pathlib import Path

import psutil

from asrtune.corpus.datadir import Utterance
from asrtune.stages.experiment import Experiment

_MIN_CLIPS_PER_JOB = 32
_JOB_BYTES, _JOB_BYTES_PER_WEIGHT_BYTE = 1.5e9, 2


def job_count(experiment: Experiment, model: Path, clips: int) -> int:
    """One job fills a GPU. On a CPU, several of one thread beat one of many, if memory allows."""
    if experiment.ngpu:
        return 1
    weights = sum(file.stat().st_size for file in model.rglob("*") if file.is_file())
    needed = _JOB_BYTES + _JOB_BYTES_PER_WEIGHT_BYTE * weights
    fitting = int(psutil.virtual_memory().available // needed)
    return max(1, min(experiment.nj, clips // _MIN_CLIPS_PER_JOB, fitting))


def share_of(clips: Sequence[Utterance], job: int, jobs: int) -> list[Utterance]:
    """In order of length. Jobs count from 1."""
    return sorted(clips, key=lambda u: u.seconds)[job - 1 :: jobs]
