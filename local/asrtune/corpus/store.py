"""A corpus's audio, decoded once into ark shards that jobs write side by side."""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from asrtune.corpus import audio
from asrtune.corpus.rows import BadRow, Clip, Recording
from asrtune.files import atomically, digest, read_record, remove_partial, signature, write_record
from asrtune.progress import Meter

_MIN_CLIPS_PER_SHARD = 16


class Stored(NamedTuple):
    ark: Path
    offset: int
    seconds: float
    digest: str  # of the samples


class AudioStore:
    """One folder under dump/audio, named for the clips in it and the state of their files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._plan = folder / "plan.json"

    @classmethod
    def for_clips(cls, root: Path, clips: Iterable[Clip]) -> "AudioStore":
        ordered = _ordered(clips)
        recordings = dict.fromkeys(clip.recording for clip in ordered)
        return cls(root / digest([ordered, list(map(_file_state, recordings))]))

    def plan(self, clips: Iterable[Clip], max_shards: int) -> int:
        """Deal whole recordings to shards, and return their number. An earlier plan stands."""
        remove_partial(self.folder)
        if not self._plan.exists():
            groups = [list(g) for _, g in groupby(_ordered(clips), key=lambda c: c.recording)]
            clip_count = sum(map(len, groups))
            count = max(1, min(max_shards, len(groups), clip_count // _MIN_CLIPS_PER_SHARD))
            shards = [[clip for group in groups[n::count] for clip in group] for n in range(count)]
            write_record(self._plan, {"shards": shards})
        return len(self._shards())

    def write_shard(self, number: int) -> None:
        """Shards count from 1. A finished one is left alone."""
        if self._index(number).exists() and self._ark(number).exists():
            return
        clips = self._shards()[number - 1]
        meter = Meter("reading audio", len(clips))
        results: list[Any] = []  # for each clip, its place in the ark or why it has none
        with atomically(self._ark(number)) as partial, open(partial, "wb") as ark:
            for piece in _pieces(clips):
                if isinstance(piece, BadRow):
                    results.append(str(piece))
                else:
                    key = digest(piece.tobytes())
                    offset = audio.append_to_ark(ark, key, piece)
                    results.append([offset, len(piece) / audio.SAMPLE_RATE, key])
                meter.advance()
        write_record(self._index(number), {"clips": results})

    def contents(self) -> dict[Clip, Stored | str]:
        """Where each clip is, or the reason that it could not be stored."""
        contents: dict[Clip, Stored | str] = {}
        for number, clips in enumerate(self._shards(), 1):
            ark, results = self._ark(number), read_record(self._index(number))["clips"]
            for clip, result in zip(clips, results, strict=True):
                contents[clip] = result if isinstance(result, str) else Stored(ark, *result)
        return contents

    def forget_failures(self) -> None:
        """Have them tried again, since the cause may be a missing program and not the file."""
        for index in map(self._index, range(1, len(self._shards()) + 1)):
            if any(isinstance(result, str) for result in read_record(index)["clips"]):
                index.unlink()

    def is_whole(self) -> bool:
        numbers = range(1, len(self._shards()) + 1) if self._plan.exists() else [1]
        return all(self._index(n).exists() and self._ark(n).exists() for n in numbers)

    def _shards(self) -> list[list[Clip]]:
        return [
            [Clip(Recording(*recording), start, end) for recording, start, end in shard]
            for shard in read_record(self._plan)["shards"]
        ]

    def _ark(self, number: int) -> Path:
        return self.folder / f"{number}.ark"

    def _index(self, number: int) -> Path:
        return self.folder / f"{number}.json"


def _pieces(clips: list[Clip]) -> Iterator[audio.Pcm | BadRow]:
    """The samples of each clip, or why there are none. Each recording is decoded once."""
    for recording, group in groupby(clips, key=lambda clip: clip.recording):
        try:
            samples = audio.decode(recording)
        except BadRow as fault:
            yield from [fault] * len(list(group))
            continue
        for clip in group:
            try:
                yield audio.cut(samples, clip)
            except BadRow as fault:
                yield fault


def _ordered(clips: Iterable[Clip]) -> list[Clip]:
    return sorted(set(clips), key=lambda clip: (clip.recording, clip.start, clip.end or -1))


def _file_state(recording: Recording) -> list[tuple[int, int] | None]:
    if recording.kind != "command":
        return [signature(Path(recording.path))]
    words = recording.detail.split()
    with suppress(ValueError):
        words = shlex.split(recording.detail)
    paths = (Path(recording.path, word) for word in words)
    return [signature(path) for path in paths if os.path.isfile(path)]
