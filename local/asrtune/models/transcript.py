"""What a model makes of a clip."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asrtune.files import read_record, write_record


class Phrase(NamedTuple):
    text: str
    start: float  # seconds
    end: float


class Transcript(NamedTuple):
    text: str
    looped: bool = False  # the first attempt never ended, and `text` is a later one
    words: tuple[Phrase, ...] = ()  # where the family knows their times
    segments: tuple[Phrase, ...] = ()  # of a long recording, where it writes timestamps
    detected: str = ""  # on request, the likeliest language
    language_share: float | None = None  # and the probability of the one that was asked for


def write_transcripts(
    path: Path, transcripts: Mapping[str, Transcript], seconds: float = 0
) -> None:
    """`seconds` is how long the decoding took, if that was timed."""
    write_record(path, {"seconds": seconds, "clips": transcripts})


def read_transcripts(path: Path) -> dict[str, Transcript]:
    def phrases(rows: Sequence[Sequence[Any]]) -> tuple[Phrase, ...]:
        return tuple(map(Phrase._make, rows))

    return {
        key: Transcript(text, looped, phrases(words), phrases(segments), *rest)
        for key, (text, looped, words, segments, *rest) in read_record(path)["clips"].items()
    }
