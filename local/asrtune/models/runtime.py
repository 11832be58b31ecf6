"""Interfaces for decoding with a loaded model, in any library. Nothing here imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from asrtune.corpus.audio import Wave
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.targets import TargetEncoder

Precision = Literal["fp32", "int8"]


class Runtime(Protocol):
    """Decodes each window at its own length, so that its text does not depend on the batch."""

    @property
    def target_encoder(self) -> TargetEncoder: ...

    @property
    def batch_seconds(self) -> float:
        """Return the total length of the windows to pass in one call."""

    def transcribe(self, windows: Sequence[Wave], lang: str) -> list[Hypothesis]: ...

    def transcribe_timed(self, windows: Sequence[Wave], lang: str) -> list[Hypothesis]:
        """Decode full windows, with the times of their segments or words."""

    def detect(self, window: Wave) -> str:
        """Return the model's code for the language of a full window, or '' if it cannot tell."""


class FastPath(ABC):
    """A family's way to decode on a CPU without torch, from a converted copy of a checkpoint."""

    format: str  # the name of the export format that such a copy has

    @abstractmethod
    def is_converted(self, folder: Path) -> bool: ...

    @abstractmethod
    def convert(self, folder: Path, out: Path) -> None:
        """Write a converted copy of the checkpoint in `folder` to `out`."""

    @abstractmethod
    def load(
        self, converted: Path, model_conf: Mapping[str, Any], beam_size: int, precision: Precision
    ) -> Runtime: ...


class Stock(Protocol):
    def __call__(
        self, folder: str, clips: Iterable[Any], language: str | None, base: str | None = None
    ) -> Iterator[str]:
        """Transcribe in `language`, the model's own code. With `base`, `folder` is an adapter."""
