"""What a model makes of a clip."""

from typing import NamedTuple


class Word(NamedTuple):
    text: str
    start: float  # seconds
    end: float


class Transcript(NamedTuple):
    text: str
    looped: bool = False  # the first attempt never ended, and `text` is a later one
    words: tuple[Word, ...] = ()  # where the family knows their times
