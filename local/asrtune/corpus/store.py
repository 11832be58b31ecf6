"""The audio store in dump/audio: each clip is decoded once, by parallel jobs, into ark shards.

A clip's key depends on its file's content and its position in that file. So after a corpus grows or
is copied, or a run is interrupted, only the missing clips are decoded. Beside each ark are its
index and the fingerprints of its clips.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrtune.contents import content_digests, signature
from asrtune.corpus.ark import append_to_ark
from asrtune.corpus.audio import FULL_SCALE, Pcm, Span, cut
from asrtune.corpus.fingerprints import fingerprint
from asrtune.corpus.pauses import before_speech
from asrtune.corpus.recordings import AudioReader, files_of
from asrtune.corpus.rows import BadRow, Clip, CutShort, Recording
from asrtune.errors import UserError
from asrtune.files import (
    atomically,
    digest,
    file_digest,
    read_record,
    remove,
    remove_partial,
    write_lines,
    write_record,
)
from asrtune.jobs.resources import balance_shards
from asrtune.progress import Meter

Keys = NDArray[np.uint64]
_INDEX = np.dtype(
    [
        ("key", "<u8"),
        ("offset", "<u8"),
        ("samples", "<u8"),
        ("digest", "<u8"),  # of the samples
        ("peak", "<f4"),  # as a share of full scale
        ("near_peak", "<f4"),  # the share of samples within a tenth of the peak
    ]
)
PEAKS = ".peaks"
_DECODER = 2  # increase this when decoding changes for some files, so that all are decoded again
_SHARD_BYTES = 256 << 20  # the most work that an interruption loses
_MIN_CLIPS_PER_JOB = 16
_RUNS_PER_JOB = 16  # jobs get runs of consecutive recordings, which often share a file
_USUAL_SECONDS = 5  # the assumed length of a recording that has not been decoded yet


class Located(NamedTuple):
    """The places of some clips in the store. `ark` and `entries` have one item per clip."""

    arks: list[Path]
    ark: NDArray[np.int64]  # an index into `arks`, or -1 for a clip that is not stored
    entries: NDArray[Any]

    def part(self, items: slice) -> "Located":
        return Located(self.arks, self.ark[items], self.entries[items])

    def place(self, n: int) -> str:
        """Return clip `n`'s wav.scp entry, `ark:offset`."""
        return f"{self.arks[self.ark[n]]}:{self.entries[n]['offset']}"


def clip_keys(clips: Sequence[Clip], store: Path) -> Keys:
    recordings = (recording for recording, _ in groupby(clip.recording for clip in clips))
    files = {file: 0 for recording in recordings for file in files_of(recording)}
    files.update(zip(files, content_digests([*files], store / "contents.npy"), strict=True))

    @lru_cache(maxsize=4096)
    def origin(recording: Recording) -> str:
        contents = [files[file] for file in files_of(recording)]
        place = "" if contents and all(contents) else recording.path
        return ascii((_DECODER, *recording._replace(path=place), contents))

    texts = (f"{origin(c.recording)} {c.start} {c.end}{' pause' * c.is_pause}" for c in clips)
    return np.fromiter((int(digest(text.encode()), 16) for text in texts), np.uint64, len(clips))


def shards(store: Path) -> Iterator[tuple[Path, NDArray[Any]]]:
    """Yield each completely written ark, with its index."""
    for ark in sorted(store.glob("*.ark")):
        if ark.with_suffix(".npy").exists():
            yield ark, np.load(ark.with_suffix(".npy"))


class AudioStore:
    def __init__(self, folder: Path, plans: Path) -> None:
        """`plans` is the experiment's own folder for the task files that its jobs read."""
        self._folder, self._plans = folder, plans
        self._owner = digest(plans.parent.name)[:6]  # so that no two experiments write one shard

    def locate(self, keys: Keys) -> Located:
        if (self._folder / "store.json").exists():
            read_record(self._folder / "store.json")  # refuses a newer format
        found = dict(shards(self._folder))
        arks, indexes = list(found), found.values()
        entries = np.concatenate([*indexes, np.zeros(1, _INDEX)])  # the last stands for no clip
        owners = np.repeat([*range(len(arks)), -1], [*map(len, indexes), 1])
        order = np.argsort(entries["key"], kind="stable")
        places = order[np.searchsorted(entries["key"][order], keys).clip(max=len(order) - 1)]
        places[entries["key"][places] != keys] = -1
        return Located(arks, owners[places], entries[places])

    def plan(self, clips: Sequence[Clip], keys: Keys, max_jobs: int) -> int:
        """Split the unstored clips among jobs by recording, and return the number of jobs."""
        _, distinct = np.unique(keys, return_index=True)
        missing = distinct[self.locate(keys[distinct]).ark < 0].tolist()
        members = defaultdict(list)
        for n in sorted(missing, key=lambda n: clips[n].start):
            members[clips[n].recording].append(n)
        recordings = sorted(members)
        jobs = max(1, min(max_jobs, len(recordings), len(missing) // _MIN_CLIPS_PER_JOB))
        size = math.ceil(len(recordings) / (jobs * _RUNS_PER_JOB)) or 1
        runs = [recordings[first : first + size] for first in range(0, len(recordings), size)]
        seconds = [sum(clips[members[r][-1]].end or _USUAL_SECONDS for r in run) for run in runs]

        def task(recording: Recording) -> str:
            spans = [(int(keys[n]), *clips[n][1:]) for n in members[recording]]
            return json.dumps([recording, _signatures(recording), spans])

        remove(self._plans)
        remove_partial(self._folder, self._owner)
        write_record(self._folder / "store.json", {})
        for job, part in enumerate(balance_shards(seconds, jobs)):
            mine = [recording for n in part for recording in runs[n]]
            total = str(sum(len(members[recording]) for recording in mine))
            write_lines(self._plans / f"{job + 1}.tasks", chain([total], map(task, mine)))
        return jobs

    def fill(self, job: int) -> None:
        """Decode and store the clips that `plan` assigned to a job. Jobs count from 1."""
        tasks = self._plans / f"{job}.tasks"
        name, failures, notes = file_digest(tasks), dict[int, str](), list[tuple[str, str]]()
        pieces = _pieces(tasks, failures, notes)
        for number, first in enumerate(pieces, 1):
            self._write_shard(
                self._folder / f"{self._owner}{name}-{number}.ark", chain([first], pieces)
            )
        write_record(tasks.with_suffix(".json"), {"failures": failures, "notes": notes})

    def failures(self) -> dict[int, str]:
        """Return why each failed clip was not stored, by its key. The next plan retries these."""
        return {int(k): why for record in self._records() for k, why in record["failures"].items()}

    def notes(self) -> list[tuple[str, str]]:
        """Return the (file, remark) pairs that the jobs recorded while decoding."""
        return sorted(
            {(file, said) for record in self._records() for file, said in record["notes"]}
        )

    def _records(self) -> Iterator[dict[str, Any]]:
        return (read_record(tasks.with_suffix(".json")) for tasks in self._plans.glob("*.tasks"))

    def _write_shard(self, path: Path, pieces: Iterator[tuple[int, Pcm]]) -> None:
        """Write clips from `pieces` until the shard is full, then its fingerprints and index."""
        entries: list[tuple[int, int, int, int, float, float]] = []
        peaks = [fingerprint(np.zeros(0), 0)]
        with atomically(path) as partial, open(partial, "wb") as ark:
            for key, samples in pieces:
                if not len(samples):  # a pause of which nothing is kept
                    entries.append((key, 0, 0, 0, 0.0, 0.0))
                    continue
                name = digest(samples.tobytes())
                offset = append_to_ark(ark, name, samples)
                peaks.append(fingerprint(samples, len(entries)))
                entries.append((key, offset, len(samples), int(name, 16), *_level(samples)))
                if ark.tell() > _SHARD_BYTES:
                    break
        for suffix, table in {
            PEAKS: np.concatenate(peaks),
            ".npy": np.array(entries, _INDEX),
        }.items():
            with atomically(path.with_suffix(suffix)) as partial, open(partial, "wb") as file:
                np.save(file, table)


def _pieces(
    tasks: Path, failures: dict[int, str], notes: list[tuple[str, str]]
) -> Iterator[tuple[int, Pcm]]:
    reader = AudioReader()
    with open(tasks, encoding="utf-8") as lines:
        meter = Meter("reading audio", int(next(lines)))
        for fields, signatures, spans in map(json.loads, lines):
            recording, noticed = Recording(*fields), list[str]()
            if signatures != _signatures(recording):  # its key would stand for other audio
                raise UserError(f"{recording.path} changed while stage 1 was running. Run again.")
            blocks = reader.blocks(recording, noticed)
            pieces = cut(blocks, (Span(*span[1:]) for span in spans))
            for (key, _, _, is_pause), piece in zip(spans, pieces, strict=True):
                if isinstance(piece, BadRow):
                    failures[key] = str(piece)
                    noticed += [str(piece)] * isinstance(piece, CutShort)
                else:
                    yield key, before_speech(piece) if is_pause else piece
                meter.advance()
            blocks.close()  # the last clip may end long before the recording does
            notes += ((recording.path, remark) for remark in noticed)


def _signatures(recording: Recording) -> list[str]:
    return list(map(signature, files_of(recording)))


def _level(samples: Pcm) -> tuple[float, float]:
    sizes = np.abs(samples).view(np.uint16)  # as int16, abs(-32768) would be negative
    peak = int(sizes.max())
    return peak / FULL_SCALE, np.count_nonzero(sizes > int(0.9 * peak)) / len(sizes)
