"""How a model's training targets are counted, and whether they fit its window. No torch."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from asrtune.models.window import Padding, window_seconds
from asrtune.pickling import Rebuilt


class Measure(NamedTuple):
    tokens: int
    needed: int  # of the `room` that a model has for a clip
    fault: str | None = None  # why the text cannot be learnt, whatever its audio


class TargetEncoder(Rebuilt, ABC):
    """Knows what a model can be taught in one window."""

    window_seconds: float  # the longest that it is trained on
    fixed_window = True  # whether stock runtimes pad every clip to that length
    room_unit = "places in a window"  # what `room` counts
    allows_cut_off = True  # whether a timed window may end in speech that it leaves unwritten
    min_steps = 60  # fewer teach little, however small the corpus

    def language_code(self, lang: str) -> str | None:
        """What the model is told of the language, if it is told anything."""
        return None

    def lacks(self, lang: str) -> bool:
        """Whether the model's own list of languages shows that this one is new to it."""
        return False

    @abstractmethod
    def measure(self, text: str, lang: str, text_ctc: str = "") -> Measure:
        """The most that `text` takes, wherever it stands in a window."""

    @abstractmethod
    def room(self, seconds: float) -> int:
        """For labels, in a window of this length: a decoder's positions, or CTC's frames."""

    @abstractmethod
    def notes(self, langs: list[str]) -> list[str]:
        """What the user should know of how this model will be taught these languages."""

    def obstacle(self, seconds: float, needed: int) -> str | None:
        """Why a clip cannot be trained on whole. Neither audio nor text is ever cut to fit."""
        if seconds > self.window_seconds:
            return f"longer than the model's window of {self.window_seconds:g} s"
        if needed > (room := self.room(seconds)):
            return f"more tokens than {self.room_unit}: it needs {needed} and has {room}"
        return None

    def window(self, speech_seconds: float, padding: Padding) -> float:
        """The length at which the model hears a clip."""
        return window_seconds(speech_seconds, padding, self.window_seconds)
