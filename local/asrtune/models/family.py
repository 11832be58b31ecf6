"""The part of a model family's interface that needs no weights."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrtune.config import Section

if TYPE_CHECKING:
    from asrtune.models.recogniser import Recogniser


class Labeller(ABC):
    """Knows what a model can be taught in one window."""

    window_seconds: float
    max_tokens: int  # of text and times, once the model's own prefix has its room

    @abstractmethod
    def count_tokens(self, text: str) -> int:
        """The most tokens that `text` takes, wherever it stands in a window."""

    @abstractmethod
    def language_note(self, lang: str) -> str | None:
        """What the user should know if the model has no token of its own for `lang`."""

    def obstacle(self, seconds: float, tokens: int) -> str | None:
        """Why a clip cannot be trained on whole. Neither audio nor text is ever cut to fit."""
        if seconds > self.window_seconds:
            return f"longer than the model's window of {self.window_seconds:g} s"
        if tokens > self.max_tokens:
            return f"more than the {self.max_tokens} tokens that fit in a window"
        return None


class Family(ABC):
    name: str  # its presets are conf/train_NAME_METHOD.yaml
    settings: type[Section]  # what `model_conf` may hold

    @abstractmethod
    def recognises(self, folder: Path) -> bool: ...

    @abstractmethod
    def load_labeller(self, folder: Path, model_conf: Mapping[str, Any]) -> Labeller: ...

    @abstractmethod
    def load_recogniser(self, folder: Path, model_conf: Mapping[str, Any]) -> "Recogniser":
        """On the CPU, in fp32 and in evaluation mode."""
