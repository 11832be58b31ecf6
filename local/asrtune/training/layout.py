"""What goes where in a window, before any audio is read."""

from dataclasses import dataclass, field
from typing import NamedTuple

from asrtune.models.family import Labeller
from asrtune.models.window import Fit


class Placement(NamedTuple):
    example: int
    speed: float
    seconds: float  # at that speed
    start: float = 0.0

    @property
    def end(self) -> float:
        return self.start + self.seconds


class Fill(NamedTuple):
    """Sound with no speech: the pause after an example, or made-up noise in its language."""

    example: int
    start: float
    seconds: float
    skip: float = 0.0  # seconds of the pause that are not heard first


@dataclass
class WindowPlan:
    seconds: float
    clips: list[Placement]
    abridged: bool = False
    timestamps: bool = False
    cut_off: Placement | None = None  # runs past the end: heard in part, and not transcribed
    fills: list[Fill] = field(default_factory=list)
    recorded: bool = False  # all of it is one stretch of a recording

    @classmethod
    def of(
        cls, clips: list[Placement], fit: Fit, labeller: Labeller, fill: Fill | None = None
    ) -> "WindowPlan":
        """Just long enough for `clips`, or for a `fill` alone."""
        seconds = labeller.window(fill.seconds if fill else clips[-1].end, fit)
        abridged = fit == "abridged" and seconds < labeller.window_seconds
        return cls(seconds, clips, abridged, fills=[fill] if fill else [])
