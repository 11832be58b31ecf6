"""One stretch of audio as a model hears it in training, with what it should write."""

from typing import NamedTuple

from asrtune.corpus.audio import Wave


class Segment(NamedTuple):
    text: str
    start: float  # seconds into the window
    end: float


class Masks(NamedTuple):
    """SpecAugment, in units that suit any features."""

    times: tuple[tuple[float, float], ...] = ()  # from and to, in seconds
    bands: tuple[tuple[float, float], ...] = ()  # from and to, as shares of the frequency bins


class Window(NamedTuple):
    audio: Wave  # at its final length, silence included
    segments: tuple[Segment, ...]
    lang: str
    timestamps: bool = False
    cut_off_at: float | None = None  # where speech begins that runs past the window's end
    masks: Masks = Masks()
