"""The `AsrModel` for CTC checkpoints, which take clips at their own lengths."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.errors import UserError
from asrtune.models.base import AsrModel, encoder_bytes_per_second, first_layers
from asrtune.models.ctc import network as stock
from asrtune.models.ctc.batch import CtcCollator, by_length
from asrtune.models.ctc.config import Settings
from asrtune.models.ctc.fbank import Fbank
from asrtune.models.ctc.forward import (
    Part,
    ignores_padding,
    layers_of,
    logits,
    loss,
    trim_attention_blocks,
)
from asrtune.models.ctc.head import feedback_of, replace_head
from asrtune.models.ctc.targets import CtcTargetEncoder
from asrtune.models.ctc_search import read_path
from asrtune.models.hypothesis import Hypothesis

_FRONT_ENDS = (
    "feature_extractor", "feature_projection", "pos_conv_embed", "input_linear", "subsampling",
)  # fmt: skip
_ADAPTERS = "adapter_layer"  # the name of MMS's language adapter modules


class CtcAsrModel(AsrModel):
    network: Any
    target_encoder: CtcTargetEncoder
    collate: CtcCollator

    def __init__(self, folder: Path, settings: Settings, vocabulary: Path | None) -> None:
        super().__init__()
        self._settings = settings
        self.target_encoder = targets = CtcTargetEncoder(folder, settings, vocabulary)
        self.network = stock.load_network(folder, settings, has_head=targets.own is not None)
        self.collate = CtcCollator(folder, settings, targets)
        self.fbank = Fbank.replacing(self.collate.extractor)
        self._old_rows = targets.own.size if targets.own and targets.how == "extended" else 0
        if targets.vocabulary and targets.how != "kept":
            replace_head(
                self.network, targets.own, targets.vocabulary, targets.counts, self._old_rows
            )
        trim_attention_blocks(self.network)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Set the mode, but freeze BatchNorm: its statistics would vary with padding and batch."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.eval()
        if hasattr(self.network.base_model, "_mask_hidden_states"):
            self.network.base_model.training = False  # so it draws no masks beside the collator's
        if self.recomputes and mode:
            enable = getattr(self.network, "activation_checkpointing_enable", None)  # not in 5.17
            # Reentrant checkpointing would block the gradient to LoRA's adapters.
            (enable or self.network.gradient_checkpointing_enable)({"use_reentrant": False})
        return self

    @property
    def skips_layers(self) -> bool:
        return self._settings.layerdrop > 0

    def forward(self, inputs: list[Part]) -> Tensor:
        blank = self.target_encoder.vocabulary.blank if self.target_encoder.vocabulary else 0
        return loss(self.network, inputs, blank, self._settings.loss == "mean", self.fbank)

    def transcribe(
        self,
        windows: Sequence[Wave],
        lang: str,
        config: DecodeConfig,
        abridged: bool = False,
        identify: bool = False,
    ) -> list[Hypothesis]:
        if not (vocabulary := self.target_encoder.vocabulary):  # no head, so no text to output
            return [Hypothesis("")] * len(windows)
        return [read_path(path, vocabulary, self._frame_seconds) for path in self._paths(windows)]

    def decoding_bytes_per_second(self, config: DecodeConfig) -> float:
        """Estimate decoding memory. A model with waveform input peaks in its first convolution."""
        shape, head, step = self.network.config, stock.head_of(self.network), self._frame_seconds
        convolving = 0
        if hasattr(shape, "conv_dim"):
            convolving = 3 * 4 * shape.conv_dim[0] * SAMPLE_RATE / shape.conv_stride[0]
        scoring = 2 * 4 * head.out_features / step
        return float(max(convolving, scoring) + encoder_bytes_per_second(head.in_features, step))

    def lora_targets(self) -> list[str]:
        """List the linear layers, except WavLM's attention, which would bypass their adapters."""
        is_wavlm = self.network.config.model_type == "wavlm"
        skipped = [_ADAPTERS, "attention."] if is_wavlm else [_ADAPTERS]
        layer = layers_of(self.network)[-1]
        linear = (name for name, module in layer.named_modules() if isinstance(module, nn.Linear))
        return [name for name in linear if not any(part in name for part in skipped)]

    def prepare_trainable(self) -> None:
        network = self.network
        if self._settings.adapters_only:
            if not self._adapters():
                raise UserError("model_conf.adapters_only: this model has no language adapters.")
            network.requires_grad_(False)
        if self._settings.freeze_feature_encoder and hasattr(network, "freeze_feature_encoder"):
            network.freeze_feature_encoder()
        for parameter in self.fresh_parameters():
            parameter.requires_grad_(True)
        if rows := self._old_rows:  # freeze the old rows, which `head_lr` would make it forget
            for parameter in stock.head_of(network).parameters():
                parameter.register_hook(lambda grad: torch.cat([0 * grad[:rows], grad[rows:]]))

    def fresh_parameters(self) -> list[nn.Parameter]:
        fresh = [parameter for adapter in self._adapters() for parameter in adapter.parameters()]
        if fresh or self.target_encoder.how != "kept":
            fresh += stock.head_of(self.network).parameters()
        feedback = feedback_of(self.network)
        if feedback is not None and self.target_encoder.how not in ("kept", "extended"):
            fresh += feedback.parameters()
        return fresh

    def lower_layers(self, count: int) -> list[nn.Module]:
        front = [m for name, m in self.network.named_modules() if name.endswith(_FRONT_ENDS)]
        for module in front:  # else transformers still requires a gradient for its input
            if hasattr(module, "_freeze_parameters"):
                module._freeze_parameters()
        return [*front, *first_layers(layers_of(self.network), count)]

    def default_lr(self, lora: bool) -> float:
        """Return a higher rate for models with waveform input, as their pretraining had no text."""
        if self.network.main_input_name == "input_values":
            return 1e-3 if lora else 2e-4
        return 5e-4 if lora else 2e-5

    def save(self, folder: Path, lang: str | None) -> None:
        assert self.target_encoder.vocabulary, "stage 2 gives every model one"
        stock.save(self.network, self.collate.extractor, self.target_encoder.vocabulary, folder)

    def _paths(self, clips: Sequence[Wave]) -> list[list[int]]:
        groups = by_length(list(map(len, clips)))
        if not ignores_padding(self.network.config):
            groups = [[n] for n in range(len(clips))]
        found = []
        for members in groups:  # all are launched before the first result is read
            group = self.collate.group([clips[n] for n in members])
            on_device = group.features.to(self.network.device, non_blocking=True)
            best = logits(self.network, group._replace(features=on_device), self.fbank).argmax(-1)
            found.append((members, best, group.frames))
        paths = {
            n: path[:count]
            for members, best, frames in found
            for n, path, count in zip(members, best.tolist(), frames, strict=True)
        }
        return [paths[n] for n in range(len(clips))]

    def _adapters(self) -> list[nn.Module]:
        return [m for name, m in self.network.named_modules() if name.endswith(_ADAPTERS)]

    @cached_property
    def _frame_seconds(self) -> float:
        return 8 / (self.target_encoder.room(16) - self.target_encoder.room(8))
