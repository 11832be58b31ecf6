"""CTC helpers: count the frames that a text needs, and turn a best path into timed words."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Protocol

from asrtune.models.hypothesis import Hypothesis, Segment


class Detokenizer(Protocol):
    def surface(self, token: int, /) -> str:
        """Return a token's text, after a space if it starts a word. Blank and specials give ''."""

    def text(self, tokens: Sequence[int], /) -> str: ...


def frames_needed(ids: Sequence[int]) -> int:
    """Return the fewest frames that can align `ids`. Equal neighbours need a blank between."""
    return len(ids) + sum(a == b for a, b in pairwise(ids))


def read_path(path: Sequence[int], vocabulary: Detokenizer, frame_seconds: float) -> Hypothesis:
    """Collapse the best token of each frame into a hypothesis with word times."""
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
