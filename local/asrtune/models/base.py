"""What training and decoding need of a model, whatever its family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from asrtune.config import DecodeConfig, TrainConfig
from asrtune.corpus.audio import Wave
from asrtune.errors import UserError
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.targets import TargetEncoder
from asrtune.models.window import Window

_TINY_WIDTH = 384


class Batch(NamedTuple):
    inputs: Any  # tensors, in lists and named tuples of the family's own choosing
    targets: int  # how many terms the loss adds up


# It runs on the host, perhaps in a worker process. So it holds no weights, and can be pickled.
type Collator = Callable[[Sequence[Window]], Batch]


class AsrModel(nn.Module, ABC):
    network: nn.Module  # the stock model, which LoRA adapts in place
    target_encoder: TargetEncoder
    collate: Collator
    activation_checkpointing = False

    @property
    def recomputes(self) -> bool:
        return self.activation_checkpointing and self.training

    @property
    def skips_layers(self) -> bool:
        """Whether training leaves out layers at random, as LayerDrop does."""
        return False

    @abstractmethod
    def forward(self, inputs: Any) -> Tensor:
        """The sum of the losses, never their mean, so that a step can be cut in any way."""

    def in_fixed_shapes(self, inputs: Any) -> Any:
        """Return equivalent inputs for `forward` in one of a few shapes, or None if there are none.

        `forward` must then launch the same kernels for any values in those shapes, and never wait
        for the device. It may count on FlashAttention.
        """
        return None

    @abstractmethod
    def transcribe(
        self,
        windows: Sequence[Wave],
        lang: str,
        config: DecodeConfig,
        abridged: bool = False,
        identify: bool = False,
    ) -> list[Hypothesis]:
        """Each window is heard at its own length, so its text does not depend on the others.

        With `identify`, a family that can tell languages apart also says which it hears.
        """

    def transcribe_timed(
        self, windows: Sequence[Wave], lang: str, config: DecodeConfig
    ) -> list[Hypothesis]:
        """Full windows, with segments or words. CTC knows the times of its words anyway."""
        return self.transcribe(windows, lang, config)

    @abstractmethod
    def decoding_bytes_per_second(self, config: DecodeConfig) -> float:
        """Estimate the GPU memory that each second of windows takes while it is decoded."""

    @abstractmethod
    def lora_targets(self) -> list[str]:
        """The linear layers that are adapted unless the user names others."""

    def fresh_parameters(self) -> list[nn.Parameter]:
        """Those with most to learn, such as a new head. They are trained whole, at `head_lr`."""
        return []

    def allow(self, characters: Collection[str]) -> None:
        """Lift any ban of the base model's decoding on the characters that training teaches."""

    def settle_trainable(self) -> None:
        """Once adapters are in place, change what else the family needs for a tuned model."""

    @abstractmethod
    def lower_layers(self, count: int) -> list[nn.Module]:
        """The front end and the first `count` layers of the encoder."""

    @abstractmethod
    def default_lr(self, lora: bool) -> float: ...

    def peak_lr(self, config: TrainConfig) -> float:
        return config.lr or self.default_lr(lora=config.lora is not None)

    def renamed(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return a checkpoint's weights under the names that the network has for them today."""
        return weights

    @abstractmethod
    def save(self, folder: Path, lang: str | None) -> None:
        """Write the family's stock hub layout, set to transcribe `lang`, or to detect it."""


def first_layers(layers: Iterable[nn.Module], count: int) -> list[nn.Module]:
    layers = list(layers)
    if count > len(layers):
        raise UserError(f"freeze_layers: the encoder has only {len(layers)} layers.")
    return layers[:count]


def encoder_bytes_per_second(width: int, frame_seconds: float) -> float:
    """Estimate the peak within an encoder's layer, with no gradient: a dozen fp32 tensors."""
    return 12 * 4 * width / frame_seconds


def lr_for_width(width: int, lora: bool) -> float:
    """For a model that already transcribes, and has only to adapt."""
    narrowness = _TINY_WIDTH / width
    return 1e-3 * narrowness if lora else 1e-4 * narrowness**2
