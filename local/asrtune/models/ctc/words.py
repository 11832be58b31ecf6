"""From the best token of each frame to text and word times."""

from collections.abc import Sequence
from itertools import groupby

from asrtune.models.ctc.vocabulary import Vocabulary
from asrtune.models.transcript import Phrase, Transcript


def read_path(path: Sequence[int], vocabulary: Vocabulary, frame_seconds: float) -> Transcript:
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
        Phrase(
            vocabulary.text([token for token, _, _ in word]),
            word[0][1] * frame_seconds,
            word[-1][2] * frame_seconds,
        )
        for word in filter(None, words)
    )
    return Transcript(vocabulary.text(ids), words=tuple(timed))
