"""`TargetEncoder`: the interface for checking that a clip fits a model. It imports no torch."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from asrtune.models.window import Padding, window_seconds
from asrtune.pickling import Rebuilt


class Measure(NamedTuple):
    tokens: int  # the number of labels in the text
    needed: int  # how much of `TargetEncoder.room` the text needs
    fault: str | None = None  # why the text cannot be learnt, whatever its audio


class TargetEncoder(Rebuilt, ABC):
    """Counts a text's labels and checks that they fit in one window, the model's input audio.

    As a `Rebuilt`, it is pickled for worker processes as the arguments that made it.
    """

    window_seconds: float  # the longest window that the model is trained on
    fixed_window = True  # whether the model's own library pads every clip to that length
    room_unit = "places in a window"  # the unit of `room`, for messages
    allows_cut_off = True  # whether a window with timestamps may end in untranscribed speech
    min_steps = 60  # with fewer steps the model learns little, however small the corpus

    def language_code(self, lang: str) -> str | None:
        """Return the model's own code for `lang`, or None if it takes no language as input."""
        return None

    def lacks(self, lang: str) -> bool:
        """Return whether the model's own list of languages shows that `lang` is new to it."""
        return False

    @abstractmethod
    def measure(self, text: str, lang: str, text_ctc: str = "") -> Measure:
        """Count the labels of `text`, as an upper bound for any position in a window."""

    @abstractmethod
    def room(self, seconds: float) -> int:
        """Return the room for labels in a window this long: decoder positions, or CTC frames."""

    @abstractmethod
    def notes(self, langs: list[str]) -> list[str]:
        """Return messages that tell the user how the model will be trained on these languages."""

    def why_unfit(self, seconds: float, needed: int) -> str | None:
        """Return why a clip is unfit for training, or None. Audio and text are never truncated."""
        if seconds > self.window_seconds:
            return f"longer than the model's window of {self.window_seconds:g} s"
        if needed > (room := self.room(seconds)):
            return f"more tokens than {self.room_unit}: it needs {needed} and has {room}"
        return None

    def window(self, speech_seconds: float, padding: Padding) -> float:
        """Return the length in seconds to which a clip is padded for the model."""
        return window_seconds(speech_seconds, padding, self.window_seconds)
