"""Decoding sets of clips in several jobs, for stage 4 and for `asrtune evaluate`."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import write_values
from asrtune.decoding.batching import share_of
from asrtune.files import read_record, remove, write_lines, write_record
from asrtune.models.transcript import Transcript, read_transcripts, write_transcripts
from asrtune.progress import Meter, note, some_of

Decoder = Callable[[Sequence[Utterance], Meter], Mapping[str, Transcript]]


class Task(NamedTuple):
    """One model's work on one set. Jobs are numbered from 1, and each writes a shard."""

    label: str
    clips: Sequence[Utterance]
    text: Path  # the hypotheses, which are written last and so stand for the other files
    cache: Path | None = None  # where other experiments keep and find the same transcripts

    def restore(self) -> None:
        if self.cache and self.cache.exists() and (seconds := decoding_seconds(self.cache)):
            self._write(read_transcripts(self.cache), seconds)

    def is_due(self, job: int) -> bool:
        return not (self.text.exists() or self._shard(job).exists())

    def decode(self, decoder: Decoder, job: int, jobs: int) -> None:
        mine, started = share_of(self.clips, job - 1, jobs), time.monotonic()
        found = decoder(mine, Meter(self.label, len(mine)))
        if looped := [key for key in found if found[key].looped]:
            note(f"{self.label}: decoded again after a loop: {some_of(looped)}")
        write_transcripts(self._shard(job), found, time.monotonic() - started)

    def gather(self, jobs: int) -> None:
        shards = [self._shard(job) for job in range(1, jobs + 1)]
        if not self.text.exists():
            found = dict(sorted(item for s in shards for item in read_transcripts(s).items()))
            seconds = max(map(decoding_seconds, shards))
            if self.cache:
                write_transcripts(self.cache, found, seconds)
            self._write(found, seconds)
        for shard in shards:
            remove(shard)

    def _write(self, found: Mapping[str, Transcript], seconds: float) -> None:
        write_transcripts(details(self.text), found, seconds)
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
