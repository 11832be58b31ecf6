"""Whisper on windows of any length up to 30 s."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, gelu
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint as recompute

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.errors import UserError
from asrtune.models.recogniser import Batch, Recogniser
from asrtune.models.search import search
from asrtune.models.whisper import Settings, checkpoint
from asrtune.models.whisper.decoder import CachedDecoder
from asrtune.models.whisper.features import LogMel
from asrtune.models.whisper.labels import FRAME_SECONDS, WhisperLabeller
from asrtune.models.whisper.silence import Layout, abridge
from asrtune.models.window import Window

_TINY_WIDTH = 384


class _Group(NamedTuple):
    """Windows of one length. The encoder has no mask, so padding would change what it hears."""

    audio: Tensor  # (windows, samples)
    masked_frames: Tensor  # (windows, 1, frames)
    masked_bins: Tensor  # (windows, bins, 1)
    tokens: Tensor  # (windows, positions)
    layout: Layout | None  # if they are abridged


class _Inputs(NamedTuple):
    groups: list[_Group]
    positions: Tensor  # the scored ones among all groups' positions, laid end to end
    targets: Tensor


class WhisperRecogniser(Recogniser):
    network: Any
    labeller: WhisperLabeller

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__()
        self._folder = folder
        self.labeller = WhisperLabeller(folder, settings.lang_token)
        self.network, self._extractor = checkpoint.load(folder, settings)
        self.log_mel = LogMel(self._extractor)
        self.eval()

    def collate(self, windows: Sequence[Window]) -> Batch:
        groups, positions, targets, offset = [], [], [], 0
        for members in _alike((len(w.audio), w.silence_phase is None) for w in windows):
            labels = [self.labeller.labels(windows[n]) for n in members]
            fed = [torch.tensor(label.tokens[:-1]) for label in labels]
            tokens = pad_sequence(fed, batch_first=True, padding_value=self.labeller.end)
            for label in labels:
                positions += [offset + position - 1 for position in label.scored]
                targets += [label.tokens[position] for position in label.scored]
                offset += tokens.shape[1]
            groups.append(self._group([windows[n] for n in members], tokens))
        return Batch(_Inputs(groups, torch.tensor(positions), torch.tensor(targets)), len(targets))

    def forward(self, inputs: _Inputs) -> Tensor:
        decoder = self.network.model.decoder
        # The vocabulary's matrix is most of a small model: visit it once at each end.
        tokens = [group.tokens.flatten() for group in inputs.groups]
        embedded = decoder.embed_tokens(torch.cat(tokens)).split([len(t) for t in tokens])
        states = []
        for group, flat in zip(inputs.groups, embedded, strict=True):
            masked = group.masked_frames | group.masked_bins
            encoded = self.encode(self.log_mel(group.audio).masked_fill(masked, 0), group.layout)
            bias = group.layout.bias if group.layout else None
            x = flat.view(*group.tokens.shape, -1)
            x = self._run(
                decoder, x + decoder.embed_positions.weight[: x.shape[1]], None, encoded, bias
            )
            states.append(x.flatten(0, 1))
        logits = self.network.proj_out(torch.cat(states)[inputs.positions])
        return cross_entropy(logits.float(), inputs.targets, reduction="sum")

    def encode(self, features: Tensor, layout: Layout | None = None) -> Tensor:
        """The stock encoder, less its demand for exactly 3,000 frames."""
        encoder = self.network.model.encoder
        x = gelu(encoder.conv2(gelu(encoder.conv1(features)))).transpose(1, 2).contiguous()
        positions, bias = layout or (slice(x.shape[1]), None)
        return self._run(encoder, x + encoder.embed_positions.weight[positions], bias)

    def transcribe(
        self, windows: Sequence[Wave], lang: str, beam_size: int, abridged: bool = False
    ) -> list[str]:
        encoded: dict[int, Tensor] = {}
        biases: dict[int, Tensor] = {}
        for members in _alike(map(len, windows)):
            audio = np.stack([windows[n] for n in members])
            layout = self._layout(audio.shape[1], [0.5]) if abridged else None
            layout = send_to_device(layout, self.network.device)
            for n, output in zip(members, self.encode(self._features(audio), layout), strict=True):
                encoded[n] = output
                biases[n] = layout.bias.flatten() if layout else output.new_zeros(len(output))
        frames = [encoded[n] for n in range(len(windows))]
        prefix = self.labeller.prefix(lang)
        room = self.network.config.max_target_positions - len(prefix)
        limits = [min(room, len(clip)) for clip in frames]  # only a loop outruns the frames
        decoder = CachedDecoder(self.network, frames, [biases[n] for n in range(len(windows))])
        found = search(decoder, prefix, self.labeller.end, limits, beam_size)
        return [self.labeller.text(tokens) for tokens in found]

    def transcribe_long(self, audio: Wave, lang: str, beam_size: int) -> str:
        """By Whisper's own method, which moves the window to the last timestamp it wrote."""
        features = self._features(audio[None])
        code = self.labeller.language_code(lang)
        tokens = self.network.generate(
            features,
            attention_mask=torch.ones_like(features[:, 0], dtype=torch.long),
            return_timestamps=True,
            num_beams=beam_size,
            **({"language": code, "task": "transcribe"} if code else {}),
        )
        return self.labeller.text(tokens[0].tolist())

    def lower_layers(self, count: int) -> list[nn.Module]:
        encoder = self.network.model.encoder
        if count > len(encoder.layers):
            raise UserError(f"freeze_layers: the encoder has only {len(encoder.layers)} layers.")
        return [encoder.conv1, encoder.conv2, *encoder.layers[:count]]

    def default_lr(self, lora: bool) -> float:
        narrowness: float = _TINY_WIDTH / self.network.config.d_model
        return 1e-3 * narrowness if lora else 1e-4 * narrowness**2

    def save(self, folder: Path, lang: str) -> None:
        code = self.labeller.language_code(lang)
        checkpoint.save(self.network, self._extractor, self._folder, folder, code)

    def _group(self, windows: Sequence[Window], tokens: Tensor) -> _Group:
        audio = torch.from_numpy(np.stack([window.audio for window in windows]))
        hop, bins = self.log_mel.hop_length, self.log_mel.bins
        frames = torch.zeros(len(windows), 1, audio.shape[1] // hop, dtype=torch.bool)
        bands = torch.zeros(len(windows), bins, 1, dtype=torch.bool)
        for n, window in enumerate(windows):
            for start, end in window.masks.times:
                frames[n, 0, round(start * SAMPLE_RATE / hop) : round(end * SAMPLE_RATE / hop)] = 1
            for low, high in window.masks.bands:
                bands[n, round(low * bins) : round(high * bins)] = 1
        phases = [w.silence_phase for w in windows if w.silence_phase is not None]
        layout = self._layout(audio.shape[1], phases) if phases else None
        return _Group(audio, frames, bands, tokens, layout)

    def _layout(self, samples: int, phases: Sequence[float]) -> Layout:
        frames = round(samples / SAMPLE_RATE / FRAME_SECONDS)
        return abridge(frames, self.network.config.max_source_positions, phases)

    def _features(self, audio: Wave) -> Tensor:
        features: Tensor = self.log_mel(torch.from_numpy(audio).to(self.network.device))
        return features

    def _run(self, stack: Any, x: Tensor, *context: Tensor | None) -> Tensor:
        """The layers of the encoder, or of the decoder, which is causal without a mask."""
        x = dropout(x, stack.dropout, self.training)
        for layer in stack.layers:
            if self.activation_checkpointing and self.training:
                # The reentrant kind would cut the gradient to adapters behind frozen layers.
                x = recompute(layer, x, *context, use_reentrant=False)
            else:
                x = layer(x, *context)
        normed: Tensor = stack.layer_norm(x)
        return normed


def _alike(keys: Iterable[Hashable]) -> list[list[int]]:
    groups = defaultdict(list)
    for n, key in enumerate(keys):
        groups[key].append(n)
    return list(groups.values())
