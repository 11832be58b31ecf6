"""The input tensors of an encoder and a decoder, and a cross-entropy loss that saves memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from asrtune.models.attention import Offsets
from asrtune.models.ops import autocast_input
from asrtune.models.seq2seq.layers import Ragged, Span, TextDecoder, run
from asrtune.models.window import ABRIDGED_SILENCE_SECONDS

_EDGE_SECONDS = 0.2  # the window's last frames draw much attention, so each stands only for itself
NO_TARGET = -1  # a target that the loss ignores
_LOSS_ROWS = {"cpu": 8, "cuda": 2048}  # rows per chunk of the loss; few, to fit a CPU's cache


class Layout(NamedTuple):
    positions: Tensor  # (windows, frames)
    bias: Tensor  # (1, 1, 1, frames), added to the attention scores of each key frame


def abridge(frames: int, full_frames: int, frame_seconds: float, phases: Sequence[float]) -> Layout:
    """Lay out abridged windows, whose last frames sample the positions of a full one's padding.

    The bias weights each by the frames that it replaces. `phases`, from 0 to 1, shift the samples.
    """
    silent, edge = (round(s / frame_seconds) for s in (ABRIDGED_SILENCE_SECONDS, _EDGE_SECONDS))
    first, count = frames - silent, silent - edge
    sampled = slice(first, first + count)
    stride = (full_frames - edge - first) / count
    positions = torch.arange(frames).repeat(len(phases), 1)
    steps = torch.arange(count) + torch.tensor(phases, dtype=torch.float64)[:, None]
    positions[:, sampled] = first + (stride * steps).long()
    positions[:, sampled.stop :] += full_frames - frames
    bias = torch.zeros(1, 1, 1, frames)
    bias[..., sampled] = math.log(stride)
    return Layout(positions, bias)


class EncoderInputs(NamedTuple):
    """Windows of one length. The encoder has no mask, so more padding would change its output."""

    audio: Tensor  # (windows, samples)
    unpadded: int  # every window is zero after this many samples
    masked_frames: Tensor  # (windows, frames of features, 1)
    masked_bins: Tensor  # (windows, 1, bins)
    layout: Layout | None  # if they are abridged

    @property
    def bias(self) -> Tensor | None:
        return self.layout.bias if self.layout else None

    def masked(self, features: Tensor) -> Tensor:
        """Apply the SpecAugment masks to `features` of shape (windows, frames, bins)."""
        return features.masked_fill(
            self.masked_frames[:, : features.shape[1]] | self.masked_bins, 0
        )


class DecoderInputs(NamedTuple):
    """The decoder's input tokens and targets, for all groups concatenated."""

    tokens: Tensor
    positions: Tensor
    spans: list[Span]
    scored: Tensor  # the indices in `tokens` whose outputs predict `targets`
    targets: Tensor
    offsets: Offsets | None = None  # as in `Ragged`

    def logits(self, decoder: TextDecoder, audio: Ragged, recompute: bool) -> Tensor:
        """Run the decoder with teacher forcing, and return logits only for the targets."""
        x = Ragged(decoder.embed(self.tokens, self.positions), self.spans, self.offsets)
        audio = audio.map(autocast_input)
        for block in decoder.blocks:
            x = run(block, recompute, x, audio)
        logits: Tensor = decoder.output(decoder.norm(x.values[self.scored]))
        return logits


def summed_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    loss: Tensor = _CrossEntropy.apply(logits, targets)
    return loss


class _CrossEntropy(torch.autograd.Function):
    """Cross-entropy in fp32, a few rows at a time. torch's holds three whole tables in fp32."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> Tensor:
        is_target, targets = targets[:, None] != NO_TARGET, targets[:, None].clamp(min=0)
        context.save_for_backward(logits, targets, is_target)
        scores = [_scores(some).gather(1, wanted) for some, wanted in _in_parts(logits, targets)]
        return -(torch.cat(scores) * is_target).sum()

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, None]:
        logits, targets, is_target = context.saved_tensors
        gradient = torch.empty_like(logits)
        for some, wanted, weights, out in _in_parts(logits, targets, outer * is_target, gradient):
            # Below this, a probability would be a denormal number, on which a CPU is very slow.
            probabilities = _scores(some).clamp_(min=-60).exp_()
            probabilities.scatter_add_(1, wanted, probabilities.new_full(wanted.shape, -1))
            out.copy_(probabilities.mul_(weights))
        return gradient, None


def _in_parts(*tables: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(table.split(_LOSS_ROWS[table.device.type]) for table in tables), strict=True)


def _scores(logits: Tensor) -> Tensor:
    return logits.log_softmax(-1, dtype=torch.float32)
