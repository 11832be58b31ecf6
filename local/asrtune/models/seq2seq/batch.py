"""Collate windows into the input tensors of an encoder and a decoder."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn.utils.rnn import pad_sequence

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.models.base import Batch
from asrtune.models.seq2seq.layers import Span
from asrtune.models.seq2seq.targets import Labels, Seq2SeqTargetEncoder
from asrtune.models.seq2seq.tensors import DecoderInputs, EncoderInputs, abridge
from asrtune.models.window import Window


class Framing(NamedTuple):
    """How a model divides audio into feature frames and encoder frames."""

    hop_samples: int  # between feature frames
    bins: int
    frame_seconds: float  # of one encoder frame
    frames: Callable[[int], int]  # maps a number of samples to a number of encoder frames
    full_frames: int  # encoder frames in a full window


class Groups:
    """A batch split into groups whose windows have one length, and are all abridged or all not."""

    def __init__(self, windows: Sequence[Window]) -> None:
        members = defaultdict(list)
        for n, window in enumerate(windows):
            members[len(window.audio), window.silence_phase is None].append(n)
        self.windows = [[windows[n] for n in group] for group in members.values()]
        self._order = np.argsort([n for group in members.values() for n in group]).tolist()

    @classmethod
    def to_decode(cls, audio: Sequence[Wave], lang: str, abridged: bool = False) -> "Groups":
        return cls([Window(a, (), lang, silence_phase=0.5 if abridged else None) for a in audio])

    def sounds(self, framing: Framing) -> list[EncoderInputs]:
        return [_encoder_inputs(group, framing) for group in self.windows]

    def unpadded_seconds(self) -> list[float]:
        """Return the length of each window without its trailing zeros."""
        return [
            _unpadded_length(w.audio != 0) / SAMPLE_RATE for group in self.windows for w in group
        ]

    def text(self, label: Callable[[Window], Labels]) -> DecoderInputs:
        fed, scored, targets, offset = [], [], list[int](), 0
        for group in self.windows:
            labels = list(map(label, group))
            # Attention is causal, so a row's padding has no effect.
            fed.append(pad_sequence([torch.tensor(x.tokens[:-1]) for x in labels], True))
            for _, wanted in labels:
                scored += [offset + position - 1 for position in wanted]
                targets += wanted.values()
                offset += fed[-1].shape[1]
        return DecoderInputs(
            tokens=torch.cat([rows.flatten() for rows in fed]),
            positions=torch.cat([torch.arange(rows.shape[1]).repeat(len(rows)) for rows in fed]),
            spans=[Span(len(rows), rows.shape[1]) for rows in fed],
            scored=torch.tensor(scored),
            targets=torch.tensor(targets),
        )

    def as_given[Item](self, results: Sequence[Item]) -> list[Item]:
        """Reorder `results` from the order of the groups to the original order of the batch."""
        return [results[n] for n in self._order]


def collate(
    target_encoder: Seq2SeqTargetEncoder, framing: Framing, windows: Sequence[Window]
) -> Batch:
    """Return the `EncoderInputs` of each group, and the `DecoderInputs` of all."""
    groups = Groups(windows)
    text = groups.text(target_encoder.labels)
    return Batch((groups.sounds(framing), text), len(text.targets))


def _encoder_inputs(windows: Sequence[Window], framing: Framing) -> EncoderInputs:
    audio, bins = np.stack([window.audio for window in windows]), framing.bins
    samples, rate = audio.shape[1], SAMPLE_RATE / framing.hop_samples
    frames = torch.zeros(len(windows), samples // framing.hop_samples + 1, 1, dtype=torch.bool)
    bands = torch.zeros(len(windows), 1, bins, dtype=torch.bool)
    for n, window in enumerate(windows):
        for start, end in window.masks.times:
            frames[n, round(start * rate) : round(end * rate)] = 1
        for low, high in window.masks.bands:
            bands[n, 0, round(low * bins) : round(high * bins)] = 1
    layout = None
    if phases := [w.silence_phase for w in windows if w.silence_phase is not None]:
        layout = abridge(
            framing.frames(samples), framing.full_frames, framing.frame_seconds, phases
        )
    return EncoderInputs(
        torch.from_numpy(audio), _unpadded_length(audio.any(axis=0)), frames, bands, layout
    )


def _unpadded_length(is_sound: ArrayLike) -> int:
    return np.size(is_sound) - int(np.flip(is_sound).argmax())
