"""Collate clips into a CTC model's tensors. This runs on the CPU, perhaps in a worker process."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.models.base import Batch
from asrtune.models.ctc.config import Settings
from asrtune.models.ctc.fbank import Fbank
from asrtune.models.ctc.forward import Group, Masked, Part, output_frames
from asrtune.models.ctc.network import empty_network, extract, load_extractor
from asrtune.models.ctc.targets import CtcTargetEncoder
from asrtune.models.window import Window
from asrtune.pickling import Rebuilt

_MIN_SAMPLES = SAMPLE_RATE // 8  # at least one frame in every architecture
_MIN_FILL = 0.8  # a clip's least length, as a share of the longest in its group


def by_length(lengths: Sequence[int]) -> list[list[int]]:
    """Split indices into groups of similar length, longest first, to limit padding."""
    groups: list[list[int]] = []
    for n in sorted(range(len(lengths)), key=lambda n: -lengths[n]):
        if not groups or lengths[n] < _MIN_FILL * lengths[groups[-1][0]]:
            groups.append([])
        groups[-1].append(n)
    return groups


class CtcCollator(Rebuilt):
    def __init__(self, folder: Path, settings: Settings, target_encoder: CtcTargetEncoder) -> None:
        self._settings, self._target_encoder = settings, target_encoder
        self.extractor, self._network = load_extractor(folder), empty_network(folder)
        self._fbank = Fbank.replacing(self.extractor)

    def __call__(self, windows: Sequence[Window]) -> Batch:
        labels = [self._target_encoder.encode(w.segments[0].text, w.lang) for w in windows]
        parts = []
        for members in by_length([len(window.audio) for window in windows]):
            mine = [windows[n] for n in members]
            group = self.group([window.audio for window in mine])
            group = group._replace(
                masked_inputs=self._masked_inputs(mine, group),
                masked_frames=self._masked_frames(mine, group),
            )
            targets = torch.tensor([t for n in members for t in labels[n]], dtype=torch.long)
            parts.append(Part(group, targets, [len(labels[n]) for n in members]))
        return Batch(parts, len(labels) if self._settings.loss == "mean" else sum(map(len, labels)))

    def group(self, clips: Sequence[Wave]) -> Group:
        """Return the clips as one padded group, with nothing masked."""
        clips = [np.pad(clip, (0, max(_MIN_SAMPLES - len(clip), 0))) for clip in clips]
        if self._fbank:
            made = [(torch.from_numpy(clip), self._fbank.inputs(len(clip))) for clip in clips]
        else:
            made = [extract(self.extractor, clip) for clip in clips]
        features, lengths = pad_sequence([x for x, _ in made], True), [n for _, n in made]
        return Group(
            features, list(map(len, clips)), lengths, output_frames(self._network, lengths)
        )

    def _masked_inputs(self, windows: Sequence[Window], group: Group) -> Masked | None:
        """Build the SpecAugment masks. Bands apply only to spectra, in each stacked frame."""
        if not any(window.masks.times or window.masks.bands for window in windows):
            return None
        width = group.features[0, 0].numel()
        width = self._fbank.bins * self._fbank.stride if self._fbank else width
        bins = getattr(self.extractor, "num_mel_bins", width)
        masked = _nothing_masked(len(windows), max(group.lengths), width)
        for n, window in enumerate(windows):
            per_second = group.lengths[n] * SAMPLE_RATE / len(window.audio)
            for start, end in window.masks.times:
                masked.times[n, round(start * per_second) : round(end * per_second)] = True
            for low, high in window.masks.bands if width > 1 else ():
                masked.channels[n].view(-1, bins)[:, round(low * bins) : round(high * bins)] = True
        return masked

    def _masked_frames(self, windows: Sequence[Window], group: Group) -> Masked | None:
        """Draw wav2vec2's own masks here, since transformers would sync the device to do so."""
        config, settings = self._network.config, self._settings
        has_masks = hasattr(config, "mask_time_prob")
        if not (has_masks and (settings.mask_time_prob or settings.mask_feature_prob)):
            return None
        frames = output_frames(self._network, group.lengths, before_adapter=True)
        masked = _nothing_masked(len(windows), max(frames), config.hidden_size)
        for n, window in enumerate(windows):
            rng = np.random.default_rng(window.seed)
            times, channels = masked.times[n, : frames[n], 0], masked.channels[n, 0]
            _draw_spans(times, settings.mask_time_prob, settings.mask_time_length, rng)
            _draw_spans(channels, settings.mask_feature_prob, settings.mask_feature_length, rng)
        return masked


def _nothing_masked(clips: int, time: int, channels: int) -> Masked:
    times = torch.zeros(clips, time, 1, dtype=torch.bool)
    return Masked(times, times.new_zeros(clips, 1, channels))


def _draw_spans(mask: Tensor, share: float, length: int, rng: np.random.Generator) -> None:
    """Mask random spans of `length`, which may overlap and on average total `share` of `mask`."""
    if count := min(int(share * len(mask) / length + rng.random()), len(mask) // length):
        for start in rng.choice(len(mask) - length + 1, count, replace=False).tolist():
            mask[start : start + length] = True
