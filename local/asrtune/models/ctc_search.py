"""CTC: how many frames a text needs, the best token of each frame, and the words they spell."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple, Protocol

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.models.hypothesis import Hypothesis, Segment

# Both are whole numbers of frames in every architecture, so that chunks join without a seam.
_CHUNK_SAMPLES = 20 * SAMPLE_RATE
_CONTEXT_SAMPLES = 4 * SAMPLE_RATE  # heard on each side, and not kept


class Spelling(Protocol):
    def surface(self, token: int, /) -> str:
        """With a space in front where it begins a word. A blank or a special token has none."""

    def text(self, tokens: Sequence[int], /) -> str: ...


class Chunk(NamedTuple):
    """In samples."""

    heard: slice
    skipped: int  # before the part that is kept
    kept: int | None  # None: all the rest


def chunks(samples: int) -> Iterator[Chunk]:
    for start in range(0, max(samples - _CONTEXT_SAMPLES, 1), _CHUNK_SAMPLES):
        first, last = max(start - _CONTEXT_SAMPLES, 0), start + _CHUNK_SAMPLES + _CONTEXT_SAMPLES
        yield Chunk(slice(first, last), start - first, _CHUNK_SAMPLES if last < samples else None)


def chunked_greedy_search(
    audio: Wave, path_of: Callable[[Wave], list[int]], frame_seconds: float
) -> list[int]:
    """From overlapping chunks, whose middles are joined frame by frame."""
    path, frame_samples = [], round(frame_seconds * SAMPLE_RATE)
    for heard, skipped, kept in chunks(len(audio)):
        path += path_of(audio[heard])[skipped // frame_samples :][: kept and kept // frame_samples]
    return path


def frames_needed(ids: Sequence[int]) -> int:
    """A blank must stand between two equal tokens."""
    return len(ids) + sum(a == b for a, b in pairwise(ids))


def read_path(path: Sequence[int], vocabulary: Spelling, frame_seconds: float) -> Hypothesis:
    words: list[list[tuple[int, int, int]]] = [[]]  # each token, its first frame and its end
    ids, frame = [], 0
    for token, run in groupby(path):
        start, frame = frame, frame + len(list(run))
        if surface := vocabulary.surface(token):
            ids.append(token)
            if surface.startswith(" "):
                words.append([])
            if surface.strip():
                words[-1].append((token, start, frame))
    timed = (
        Segment(
            vocabulary.text([token for token, _, _ in word]),
            word[0][1] * frame_seconds,
            word[-1][2] * frame_seconds,
        )
        for word in filter(None, words)
    )
    return Hypothesis(vocabulary.text(ids), words=tuple(timed))
