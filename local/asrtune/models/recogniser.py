"""What training and decoding need of a model, whatever its family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from asrtune.corpus.audio import Wave
from asrtune.models.family import Labeller
from asrtune.models.window import Window


class Batch(NamedTuple):
    inputs: Any  # tensors, in lists and named tuples of the family's own choosing
    targets: int  # how many terms the loss adds up


class Word(NamedTuple):
    text: str
    start: float  # seconds
    end: float


class Transcript(NamedTuple):
    text: str
    looped: bool = False  # the first attempt never ended, and `text` is a later one
    words: tuple[Word, ...] = ()  # where the family knows their times


class Recogniser(nn.Module, ABC):
    network: nn.Module  # the stock model, which LoRA adapts in place
    labeller: Labeller
    activation_checkpointing = False

    @abstractmethod
    def collate(self, windows: Sequence[Window]) -> Batch:
        """Runs on the host, perhaps in a worker process, and touches no weights."""

    @abstractmethod
    def forward(self, inputs: Any) -> Tensor:
        """The sum of the losses, never their mean, so that a step can be cut in any way."""

    @abstractmethod
    def transcribe(
        self, windows: Sequence[Wave], lang: str, beam_size: int, abridged: bool = False
    ) -> list[Transcript]:
        """Each window is heard at its own length, so its text does not depend on the others."""

    @abstractmethod
    def transcribe_long(self, audio: Wave, lang: str, beam_size: int) -> Transcript:
        """All of a recording that is longer than a window."""

    @abstractmethod
    def lora_targets(self) -> list[str]:
        """The linear layers that are adapted unless the user names others."""

    def fresh_parameters(self) -> list[nn.Parameter]:
        """Those with most to learn, such as a new head. They are trained whole, at `head_lr`."""
        return []

    def settle_trainable(self) -> None:
        """Once adapters are in place, freeze and thaw what the family's own settings ask for."""

    @abstractmethod
    def lower_layers(self, count: int) -> list[nn.Module]:
        """The front end and the first `count` layers of the encoder."""

    @abstractmethod
    def default_lr(self, lora: bool) -> float: ...

    @abstractmethod
    def save(self, folder: Path, lang: str | None) -> None:
        """Write the family's stock hub layout, set to transcribe `lang`, or to detect it."""
