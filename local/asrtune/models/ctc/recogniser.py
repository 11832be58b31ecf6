"""Any CTC model, on clips at their own lengths."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.errors import UserError
from asrtune.models.ctc import network as stock
from asrtune.models.ctc.forward import (
    Part,
    by_length,
    ignores_padding,
    layers_of,
    logits,
    loss,
    make_group,
    trim_attention_blocks,
)
from asrtune.models.ctc.head import feedback_of, replace_head
from asrtune.models.ctc.labels import CtcLabeller
from asrtune.models.ctc.settings import Settings
from asrtune.models.paths import long_path, read_path
from asrtune.models.recogniser import Batch, Recogniser, first_layers
from asrtune.models.transcript import Transcript
from asrtune.models.window import Window

_MIN_SAMPLES = SAMPLE_RATE // 8  # at least one frame in every architecture
_FRONT_ENDS = (
    "feature_extractor", "feature_projection", "pos_conv_embed", "input_linear", "subsampling",
)  # fmt: skip
_ADAPTERS = "adapter_layer"  # MMS's, for one language


class CtcRecogniser(Recogniser):
    network: Any
    labeller: CtcLabeller

    def __init__(self, folder: Path, settings: Settings, vocabulary: Path | None) -> None:
        super().__init__()
        self._settings = settings
        self.labeller = labeller = CtcLabeller(folder, settings, vocabulary)
        self.network = stock.load_network(folder, settings, has_head=labeller.own is not None)
        self._extractor = stock.load_extractor(folder)
        self._old_rows = labeller.own.size if labeller.own and labeller.how == "extended" else 0
        if labeller.vocabulary and labeller.how != "kept":
            replace_head(
                self.network, labeller.own, labeller.vocabulary, labeller.counts, self._old_rows
            )
        trim_attention_blocks(self.network)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """BatchNorm keeps its statistics, or they would depend on padding and micro-batches."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.eval()
        if self.recomputes:
            for layer in layers_of(self.network):  # reentrant would cut LoRA's gradient
                layer.forward = partial(checkpoint, type(layer).forward, layer, use_reentrant=False)
        return self

    def collate(self, windows: Sequence[Window]) -> Batch:
        labels = [self.labeller.encode(w.segments[0].text, w.lang) for w in windows]
        parts = []
        for members in by_length([len(window.audio) for window in windows]):
            group = make_group(self.network, [self._augmented(windows[n]) for n in members])
            targets = torch.tensor(
                [token for n in members for token in labels[n]], dtype=torch.long
            )
            parts.append(Part(group, targets, [len(labels[n]) for n in members]))
        return Batch(parts, len(labels) if self._settings.loss == "mean" else sum(map(len, labels)))

    def forward(self, inputs: list[Part]) -> Tensor:
        if self.training:  # the stock masks draw from numpy, and must follow the step's seed too
            np.random.seed(int(torch.randint(2**31, ())))
        blank = self.labeller.vocabulary.blank if self.labeller.vocabulary else 0
        return loss(self.network, inputs, blank, per_token=self._settings.loss == "mean")

    def transcribe(
        self,
        windows: Sequence[Wave],
        lang: str,
        config: DecodeConfig,
        abridged: bool = False,
        identify: bool = False,
    ) -> list[Transcript]:
        if not (vocabulary := self.labeller.vocabulary):  # a model with no head says nothing
            return [Transcript("")] * len(windows)
        return [read_path(path, vocabulary, self._frame_seconds) for path in self._paths(windows)]

    def transcribe_long(self, audio: Wave, lang: str, config: DecodeConfig) -> Transcript:
        if not (vocabulary := self.labeller.vocabulary):
            return Transcript("")
        path = long_path(audio, lambda chunk: self._paths([chunk])[0], self._frame_seconds)
        return read_path(path, vocabulary, self._frame_seconds)

    def lora_targets(self) -> list[str]:
        """WavLM's attention reads its projections' weights directly, and would pass adapters by."""
        is_wavlm = self.network.config.model_type == "wavlm"
        skipped = [_ADAPTERS, "attention."] if is_wavlm else [_ADAPTERS]
        layer = layers_of(self.network)[-1]
        linear = (name for name, module in layer.named_modules() if isinstance(module, nn.Linear))
        return [name for name in linear if not any(part in name for part in skipped)]

    def settle_trainable(self) -> None:
        network = self.network
        if self._settings.adapters_only:
            if not self._adapters():
                raise UserError("model_conf.adapters_only: this model has no language adapters.")
            network.requires_grad_(False)
        if self._settings.freeze_feature_encoder and hasattr(network, "freeze_feature_encoder"):
            network.freeze_feature_encoder()
        for parameter in self.fresh_parameters():
            parameter.requires_grad_(True)
        if rows := self._old_rows:  # at the rate of new rows, the old ones would be forgotten
            for parameter in stock.head_of(network).parameters():
                parameter.register_hook(lambda grad: torch.cat([0 * grad[:rows], grad[rows:]]))

    def fresh_parameters(self) -> list[nn.Parameter]:
        fresh = [parameter for adapter in self._adapters() for parameter in adapter.parameters()]
        if fresh or self.labeller.how != "kept":
            fresh += stock.head_of(self.network).parameters()
        feedback = feedback_of(self.network)
        if feedback is not None and self.labeller.how not in ("kept", "extended"):
            fresh += feedback.parameters()
        return fresh

    def lower_layers(self, count: int) -> list[nn.Module]:
        front = [m for name, m in self.network.named_modules() if name.endswith(_FRONT_ENDS)]
        for module in front:  # else the stock model still asks for the gradient of its input
            if hasattr(module, "_freeze_parameters"):
                module._freeze_parameters()
        return [*front, *first_layers(layers_of(self.network), count)]

    def default_lr(self, lora: bool) -> float:
        """Those that hear the waveform were pretrained without text, and have further to go."""
        if self.network.main_input_name == "input_values":
            return 1e-3 if lora else 2e-4
        return 5e-4 if lora else 2e-5

    def save(self, folder: Path, lang: str | None) -> None:
        assert self.labeller.vocabulary, "stage 2 gives every model one"
        stock.save(self.network, self._extractor, self.labeller.vocabulary, folder)

    def _paths(self, clips: Sequence[Wave]) -> list[list[int]]:
        groups = by_length(list(map(len, clips)))
        if not ignores_padding(self.network.config):
            groups = [[n] for n in range(len(clips))]
        paths: dict[int, list[int]] = {}
        for members in groups:
            group = make_group(self.network, [self._features(clips[n]) for n in members])
            best = logits(self.network, send_to_device(group, self.network.device)).argmax(-1)
            for n, path, frames in zip(members, best.tolist(), group.frames, strict=True):
                paths[n] = path[:frames]
        return [paths[n] for n in range(len(clips))]

    def _features(self, audio: Wave) -> tuple[Tensor, int]:
        return stock.extract(self._extractor, np.pad(audio, (0, max(_MIN_SAMPLES - len(audio), 0))))

    def _augmented(self, window: Window) -> tuple[Tensor, int]:
        """Bands are masked only in a spectrum, in each copy of it that a feature stacks."""
        features, length = self._features(window.audio)
        per_second = length * SAMPLE_RATE / len(window.audio)
        for start, end in window.masks.times:
            features[round(start * per_second) : round(end * per_second)] = 0
        if features.ndim == 2:
            bins = getattr(self._extractor, "num_mel_bins", features.shape[1])
            spectra = features.view(len(features), -1, bins)
            for low, high in window.masks.bands:
                spectra[..., round(low * bins) : round(high * bins)] = 0
        return features, length

    def _adapters(self) -> list[nn.Module]:
        return [m for name, m in self.network.named_modules() if name.endswith(_ADAPTERS)]

    @cached_property
    def _frame_seconds(self) -> float:
        return 8 / (self.labeller.room(16) - self.labeller.room(8))
