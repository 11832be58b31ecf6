"""CTC: how many frames a text needs, the best token of each frame, and the words they spell."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Protocol

from asrtune.models.hypothesis import Hypothesis, Segment


class Spelling(Protocol):
    def surface(self, token: int, /) -> str:
        """With a space in front where it begins a word. A blank or a special token has none."""

    def text(self, tokens: Sequence[int], /) -> str: ...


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
