"""CTC: how many frames a text needs, and the best token of each frame of a long recording."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from asrtune.corpus.audio import SAMPLE_RATE, Wave

# Both are whole numbers of frames in every architecture, so that chunks join without a seam.
_CHUNK_SAMPLES = 20 * SAMPLE_RATE
_CONTEXT_SAMPLES = 4 * SAMPLE_RATE  # heard on each side, and not kept


class Chunk(NamedTuple):
    """In samples."""

    heard: slice
    skipped: int  # before the part that is kept
    kept: int | None  # None: all the rest


def chunks(samples: int) -> Iterator[Chunk]:
    for start in range(0, max(samples - _CONTEXT_SAMPLES, 1), _CHUNK_SAMPLES):
        first, last = max(start - _CONTEXT_SAMPLES, 0), start + _CHUNK_SAMPLES + _CONTEXT_SAMPLES
        yield Chunk(slice(first, last), start - first, _CHUNK_SAMPLES if last < samples else None)


def long_path(audio: Wave, path_of: Callable[[Wave], list[int]], frame_seconds: float) -> list[int]:
    """From overlapping chunks, whose middles are joined frame by frame."""
    path, frame_samples = [], round(frame_seconds * SAMPLE_RATE)
    for heard, skipped, kept in chunks(len(audio)):
        path += path_of(audio[heard])[skipped // frame_samples :][: kept and kept // frame_samples]
    return path


def frames_needed(ids: Sequence[int]) -> int:
    """A blank must stand between two equal tokens."""
    return len(ids) + sum(a == b for a, b in pairwise(ids))
