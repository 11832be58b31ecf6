"""The result of decoding one clip, and how such results are stored."""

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
    looped: bool = False  # the first attempt was a repetition loop, so the clip was decoded again
    words: tuple[Segment, ...] = ()  # if the family gives word times
    segments: tuple[Segment, ...] = ()  # of a long recording, if the model predicts timestamps
    detected: str = ""  # the likeliest language, if language ID was requested
    language_share: float | None = None  # the probability of the language that was asked for
    seconds: float = 0  # this clip's share of the decoding time, if that was measured


def write_hypotheses(path: Path, hypotheses: Mapping[str, Hypothesis]) -> None:
    write_record(path, {"clips": hypotheses})


def read_hypotheses(path: Path) -> dict[str, Hypothesis]:
    def phrases(rows: Sequence[Sequence[Any]]) -> tuple[Segment, ...]:
        return tuple(map(Segment._make, rows))

    return {
        key: Hypothesis(text, looped, phrases(words), phrases(segments), *rest)
        for key, (text, looped, words, segments, *rest) in read_record(path)["clips"].items()
    }
