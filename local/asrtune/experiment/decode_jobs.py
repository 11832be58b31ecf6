"""Decoding sets of clips in several jobs, for stage 4 and for `asrtune evaluate`."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil

from asrtune.config import DecodeConfig
from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import write_values
from asrtune.decoding.batching import share_of
from asrtune.experiment import check_sets
from asrtune.experiment.definition import Experiment
from asrtune.files import digest, read_record, remove, write_lines, write_record
from asrtune.models.family import Family
from asrtune.models.hypothesis import Hypothesis, read_hypotheses, write_hypotheses
from asrtune.models.runtime import Runtime
from asrtune.progress import Meter, note, some_of

if TYPE_CHECKING:
    from asrtune.decoding.torch_runtime import TorchRuntime


Decoder = Callable[[Sequence[Utterance], Meter], Mapping[str, Hypothesis]]
_METHOD = 3  # of decoding; a change gets a new number, so that base and tuned are decoded alike
_MIN_CLIPS_PER_JOB = 32
_JOB_BYTES = 1.5e9


class Task(NamedTuple):
    """One model's work on one set. Jobs are numbered from 1, and each writes a shard."""

    label: str
    clips: Sequence[Utterance]
    text: Path  # the hypotheses, which are written last and so stand for the other files
    cache: Path | None = None  # where other experiments keep and find the same transcripts

    def restore(self) -> None:
        if self.cache and self.cache.exists() and (seconds := decoding_seconds(self.cache)):
            self._write(read_hypotheses(self.cache), seconds)

    def is_due(self, job: int) -> bool:
        return not (self.text.exists() or self._shard(job).exists())

    def decode(self, decoder: Decoder, job: int, jobs: int) -> None:
        mine, started = share_of(self.clips, job - 1, jobs), time.monotonic()
        found = decoder(mine, Meter(self.label, len(mine)))
        if looped := [key for key in found if found[key].looped]:
            note(f"{self.label}: decoded again after a loop: {some_of(looped)}")
        write_hypotheses(self._shard(job), found, time.monotonic() - started)

    def gather(self, jobs: int) -> None:
        shards = [self._shard(job) for job in range(1, jobs + 1)]
        if not self.text.exists():
            found = dict(sorted(item for s in shards for item in read_hypotheses(s).items()))
            seconds = max(map(decoding_seconds, shards))
            if self.cache:
                write_hypotheses(self.cache, found, seconds)
            self._write(found, seconds)
        for shard in shards:
            remove(shard)

    def _write(self, found: Mapping[str, Hypothesis], seconds: float) -> None:
        write_hypotheses(details(self.text), found, seconds)
        if timed := [(key, *word) for key, heard in found.items() for word in heard.words]:
            lines = (f"{key} 1 {a:.2f} {b - a:.2f} {word}" for key, word, a, b in timed)
            write_lines(self.text.with_name("ctm"), lines)
        write_values(self.text, {key: transcript.text for key, transcript in found.items()})

    def _shard(self, job: int) -> Path:
        return self.text.with_suffix(f".{job}")


class JobCount(NamedTuple):
    """The number of jobs. It is kept until they end, since their shards depend on it."""

    folder: Path

    def settle(self, choose: Callable[[], int]) -> int:
        if not (self.folder / "jobs.json").exists():
            write_record(self.folder / "jobs.json", {"jobs": choose()})
        return self.read()

    def read(self) -> int:
        return int(read_record(self.folder / "jobs.json")["jobs"])

    def forget(self) -> None:
        remove(self.folder / "jobs.json")


def details(text: Path) -> Path:
    """Return the file beside the hypotheses that has their times, and which of them looped."""
    return text.with_name("transcripts.json")


def decoding_seconds(transcripts: Path) -> float:
    """Return how long the slowest job took, without loading its model, or 0 if it was not timed."""
    return float(read_record(transcripts).get("seconds", 0))


COMPARED = ("base", "tuned")


def system_names(experiment: Experiment) -> list[str]:
    return [*COMPARED, *(["tuned_short"] if experiment.family.fixed_window else [])]


def hypotheses_file(experiment: Experiment, system: str, name: str) -> Path:
    if name in (check_sets.NON_SPEECH, check_sets.LONG):
        return check_sets.folder(experiment) / system / name / "text"
    return experiment.folder / "decode" / system / name / "text"


def base_hypotheses_file(
    experiment: Experiment, utterances: Sequence[Utterance], config: DecodeConfig
) -> Path:
    heard = sorted((u.id, u.audio_digest, u.lang) for u in utterances)
    arithmetic = experiment.ngpu > 0, experiment.train.precision
    key = digest([_METHOD, heard, experiment.model_id, config.search, arithmetic])
    return experiment.dump / "decode" / f"{key}.json"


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
) -> "TorchRuntime":
    """torch is imported only here, so that a job with nothing left to do ends at once."""
    from asrtune.decoding.device import place
    from asrtune.decoding.torch_runtime import TorchRuntime

    placement = place(experiment.ngpu > 0, experiment.train.precision)
    model = family.load_model(folder, model_conf).to(placement.device)
    return TorchRuntime(model, placement, experiment.decode)


def load_fast(experiment: Experiment, folder: Path) -> Runtime | None:
    """For short windows, where the family has a runtime that beats torch at them: on a CPU."""
    if experiment.ngpu or not (fast := experiment.family.fast_path):
        return None
    with TemporaryDirectory(".partial", ".", experiment.folder) as scratch:
        fast.convert(folder, converted := Path(scratch, fast.format))
        conf, beam_size = experiment.train.model_conf, experiment.decode.beam_size
        return fast.load(converted, conf, beam_size, "fp32")
