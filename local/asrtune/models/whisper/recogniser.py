"""Whisper on windows of any length up to 30 s."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu
from torch.nn.utils.rnn import pad_sequence

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.errors import UserError
from asrtune.models.loops import TEMPERATURES, search_without_loops
from asrtune.models.recogniser import Batch, Recogniser, Transcript
from asrtune.models.whisper import Settings, checkpoint
from asrtune.models.whisper.decoder import CachedDecoder
from asrtune.models.whisper.features import LogMel
from asrtune.models.whisper.labels import FRAME_SECONDS, WhisperLabeller
from asrtune.models.whisper.layers import Ragged, Span, run_stack
from asrtune.models.whisper.silence import Layout, abridge
from asrtune.models.window import Window

_TINY_WIDTH = 384
_LOOP_COMPRESSION_RATIO = 3.0  # of token ids; the usual 1.35 also catches scripts spelt in bytes


class _Group(NamedTuple):
    """Windows of one length. The encoder has no mask, so padding would change what it hears."""

    audio: Tensor  # (windows, samples)
    masked_frames: Tensor  # (windows, 1, frames)
    masked_bins: Tensor  # (windows, bins, 1)
    tokens: Tensor  # (windows, positions)
    layout: Layout | None  # if they are abridged


class _Inputs(NamedTuple):
    groups: list[_Group]
    scored: Tensor  # among the positions of all groups, laid end to end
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
        groups, decoder = inputs.groups, self.network.model.decoder
        features = [
            self.log_mel(g.audio).masked_fill(g.masked_frames | g.masked_bins, 0) for g in groups
        ]
        audio = self.encode(features, [group.layout for group in groups])
        tokens = torch.cat([group.tokens.flatten() for group in groups])
        spans = [Span(len(group.tokens), group.tokens.shape[1]) for group in groups]
        places = decoder.embed_positions.weight
        positions = torch.cat([places[: span.length].repeat(span.rows, 1) for span in spans])
        text = Ragged(decoder.embed_tokens(tokens) + positions, spans)
        states = run_stack(decoder, text, audio, self._recomputes).values
        logits = self.network.proj_out(states[inputs.scored])
        return cross_entropy(logits.float(), inputs.targets, reduction="sum")

    def encode(self, features: Sequence[Tensor], layouts: Sequence[Layout | None]) -> Ragged:
        """The stock encoder on groups of windows, less its demand for exactly 3,000 frames."""
        encoder, frames, spans = self.network.model.encoder, [], []
        for group, layout in zip(features, layouts, strict=True):
            x = gelu(encoder.conv2(gelu(encoder.conv1(group)))).transpose(1, 2)
            positions, bias = layout or (slice(x.shape[1]), None)
            frames.append((x + encoder.embed_positions.weight[positions]).flatten(0, 1))
            spans.append(Span(len(x), x.shape[1], bias))
        return run_stack(encoder, Ragged(torch.cat(frames), spans), None, self._recomputes)

    def transcribe(
        self, windows: Sequence[Wave], lang: str, beam_size: int, abridged: bool = False
    ) -> list[Transcript]:
        groups = _alike(map(len, windows))
        stacked = [np.stack([windows[n] for n in members]) for members in groups]
        layouts = [self._layout(audio.shape[1], [0.5]) if abridged else None for audio in stacked]
        layouts = send_to_device(layouts, self.network.device)
        encoded = self.encode(list(map(self._features, stacked)), layouts)
        prefix = self.labeller.prefix(lang)
        room = self.network.config.max_target_positions - len(prefix)
        # Only a loop writes more tokens than there are frames.
        limits = [min(room, span.length) for span in encoded.spans for _ in range(span.rows)]
        start = partial(CachedDecoder, self.network, encoded)
        found, looped = search_without_loops(start, prefix, self.labeller.end, limits, beam_size)
        order = np.argsort(list(chain(*groups))).tolist()
        return [Transcript(self.labeller.text(found[n]), n in looped) for n in order]

    def transcribe_long(self, audio: Wave, lang: str, beam_size: int) -> Transcript:
        """By Whisper's own method, which moves the window to the last timestamp it wrote."""
        features = self._features(audio[None])
        code = self.labeller.language_code(lang)
        with torch.random.fork_rng([features.device] if features.is_cuda else []):
            torch.manual_seed(0)
            tokens = self.network.generate(
                features,
                attention_mask=torch.ones_like(features[:, 0], dtype=torch.long),
                return_timestamps=True,
                num_beams=beam_size,
                temperature=(0.0, *TEMPERATURES),
                compression_ratio_threshold=_LOOP_COMPRESSION_RATIO,
                **({"language": code, "task": "transcribe"} if code else {}),
            )
        return Transcript(self.labeller.text(tokens[0].tolist()))

    def lora_targets(self) -> list[str]:
        return ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]

    def lower_layers(self, count: int) -> list[nn.Module]:
        encoder = self.network.model.encoder
        if count > len(encoder.layers):
            raise UserError(f"freeze_layers: the encoder has only {len(encoder.layers)} layers.")
        return [encoder.conv1, encoder.conv2, *encoder.layers[:count]]

    def default_lr(self, lora: bool) -> float:
        narrowness: float = _TINY_WIDTH / self.network.config.d_model
        return 1e-3 * narrowness if lora else 1e-4 * narrowness**2

    def save(self, folder: Path, lang: str | None) -> None:
        code = lang and self.labeller.language_code(lang)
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

    @property
    def _recomputes(self) -> bool:
        return self.activation_checkpointing and self.training


def _alike(keys: Iterable[Hashable]) -> list[list[int]]:
    groups = defaultdict(list)
    for n, key in enumerate(keys):
        groups[key].append(n)
    return list(groups.values())
