"""A model that is ready to decode, in whichever library. Nothing here imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from asrtune.corpus.audio import Wave
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.targets import TargetEncoder

Precision = Literal["fp32", "int8"]


class Runtime(Protocol):
    """Each window is heard at its own length, so its text does not depend on the others."""

    @property
    def target_encoder(self) -> TargetEncoder: ...

    @property
    def batch_seconds(self) -> float:
        """Of windows, for one call."""

    def transcribe(self, windows: Sequence[Wave], lang: str) -> list[Hypothesis]: ...

    def transcribe_timed(self, windows: Sequence[Wave], lang: str) -> list[Hypothesis]:
        """Full windows, with the times of their segments or words."""

    def detect(self, window: Wave) -> str:
        """The model's code for the language of a full window, or nothing if it cannot tell."""


class FastPath(ABC):
    """A family's way to decode on a CPU without torch, from a converted copy of a checkpoint."""

    format: str  # the export that is such a copy

    @abstractmethod
    def is_converted(self, folder: Path) -> bool: ...

    @abstractmethod
    def convert(self, folder: Path, out: Path) -> None: ...

    @abstractmethod
    def load(
        self, converted: Path, model_conf: Mapping[str, Any], beam_size: int, precision: Precision
    ) -> Runtime: ...


class Stock(Protocol):
    def __call__(
        self, folder: str, clips: Iterable[Any], language: str | None, base: str | None = None
    ) -> Iterator[str]:
        """`language` is the model's own code. With a `base`, `folder` has an adapter for it."""
