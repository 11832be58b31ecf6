"""`AsrModel`: the interface that training and decoding use, whatever the model's family."""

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
    inputs: Any  # for `AsrModel.forward`: tensors, in any lists and named tuples
    targets: int  # the number of terms in the summed loss, by which the trainer divides it


# A collator runs on the CPU, perhaps in a worker process, so it must pickle and hold no weights.
type Collator = Callable[[Sequence[Window]], Batch]


class AsrModel(nn.Module, ABC):
    """A model with its weights. `collate` builds a batch, and `forward` computes its loss."""

    network: nn.Module  # the model of transformers or ESPnet, which LoRA adapts in place
    target_encoder: TargetEncoder
    collate: Collator
    activation_checkpointing = False

    @property
    def recomputes(self) -> bool:
        return self.activation_checkpointing and self.training

    @property
    def skips_layers(self) -> bool:
        """Return whether training skips layers at random, as LayerDrop does."""
        return False

    @abstractmethod
    def forward(self, inputs: Any) -> Tensor:
        """Return the loss as a sum, never a mean, so that any micro-batches add up to one step."""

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
        """Decode each window at its own length, so that its text does not depend on the batch.

        `abridged` marks windows with that `Padding`. `identify` adds language ID, if supported.
        """

    def transcribe_timed(
        self, windows: Sequence[Wave], lang: str, config: DecodeConfig
    ) -> list[Hypothesis]:
        """Decode full windows with segment or word times. CTC's `transcribe` already has them."""
        return self.transcribe(windows, lang, config)

    @abstractmethod
    def decoding_bytes_per_second(self, config: DecodeConfig) -> float:
        """Estimate the GPU memory that decoding needs for each second of input audio."""

    @abstractmethod
    def lora_targets(self) -> list[str]:
        """Return the names of the linear layers that LoRA adapts by default."""

    def fresh_parameters(self) -> list[nn.Parameter]:
        """Return the parameters to train in full at `head_lr`, such as those of a new head."""
        return []

    def unsuppress(self, characters: Collection[str]) -> None:
        """Stop suppressing the training text's `characters`, if the base model's decoding does."""

    def prepare_trainable(self) -> None:
        """Make the family's last changes for fine-tuning, once any adapters have been added."""

    @abstractmethod
    def lower_layers(self, count: int) -> list[nn.Module]:
        """Return the front end and the first `count` encoder layers, which will be frozen."""

    @abstractmethod
    def default_lr(self, lora: bool) -> float:
        """Return the peak learning rate to use if the user sets none."""

    def peak_lr(self, config: TrainConfig) -> float:
        return config.lr or self.default_lr(lora=config.lora is not None)

    def renamed(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return a checkpoint's weights under the names that the network currently uses."""
        return weights

    @abstractmethod
    def save(self, folder: Path, lang: str | None) -> None:
        """Save in the library's hub layout, set to transcribe `lang`, or to detect it if None."""


def first_layers(layers: Iterable[nn.Module], count: int) -> list[nn.Module]:
    layers = list(layers)
    if count > len(layers):
        raise UserError(f"freeze_layers: the encoder has only {len(layers)} layers.")
    return layers[:count]


def encoder_bytes_per_second(width: int, frame_seconds: float) -> float:
    """Estimate an encoder layer's peak memory without gradients, as a dozen fp32 tensors."""
    return 12 * 4 * width / frame_seconds


def lr_for_width(width: int, lora: bool) -> float:
    """Return the learning rate for adapting a model of this width that already transcribes."""
    narrowness = _TINY_WIDTH / width
    return 1e-3 * narrowness if lora else 1e-4 * narrowness**2
