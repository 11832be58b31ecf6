"""What a model makes of a clip."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asrtune.files import read_record, write_record


class Segment(NamedTuple):
    text: str
    start: float  # seconds
    end: float


class Hypothesis(NamedTuple):
    text: str
    looped: bool = False  # the first attempt never ended, and `text` is a later one
    words: tuple[Segment, ...] = ()  # where the family knows their times
    segments: tuple[Segment, ...] = ()  # of a long recording, where it writes timestamps
    detected: str = ""  # on request, the likeliest language
    language_share: float | None = None  # and the probability of the one that was asked for
    seconds: float = 0  # its share of the time that decoding took, where that was measured


def write_hypotheses(path: Path, hypotheses: Mapping[str, Hypothesis]) -> None:
    write_record(path, {"clips": hypotheses})


def read_hypotheses(path: Path) -> dict[str, Hypothesis]:
    def phrases(rows: Sequence[Sequence[Any]]) -> tuple[Segment, ...]:
        return tuple(map(Segment._make, rows))

    return {
        key: Hypothesis(text, looped, phrases(words), phrases(segments), *rest)
        for key, (text, looped, words, segments, *rest) in read_record(path)["clips"].items()
    }
