"""A batch as a network takes it, and its loss."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from asrtune.models.seq2seq.layers import Ragged, Span, TextDecoder, run
from asrtune.models.seq2seq.silence import Layout


class Sound(NamedTuple):
    """Windows of one length. An encoder has no mask, so padding would change what it hears."""

    audio: Tensor  # (windows, samples)
    sounding: int  # after this many samples, all of them are zero
    masked_frames: Tensor  # (windows, frames of features, 1)
    masked_bins: Tensor  # (windows, 1, bins)
    layout: Layout | None  # if they are abridged

    @property
    def bias(self) -> Tensor | None:
        return self.layout.bias if self.layout else None

    def masked(self, features: Tensor) -> Tensor:
        """`features` are (windows, frames, bins)."""
        return features.masked_fill(
            self.masked_frames[:, : features.shape[1]] | self.masked_bins, 0
        )


class Text(NamedTuple):
    """What a decoder is fed and should write, for all groups laid end to end."""

    tokens: Tensor
    positions: Tensor
    spans: list[Span]
    scored: Tensor
    targets: Tensor

    def logits(self, decoder: TextDecoder, audio: Ragged, recompute: bool) -> Tensor:
        """For the targets alone."""
        x = Ragged(decoder.embed(self.tokens, self.positions), self.spans)
        for block in decoder.blocks:
            x = run(block, recompute, x, audio)
        logits: Tensor = decoder.output(decoder.norm(x.values[self.scored]))
        return logits


def summed_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    loss: Tensor = _CrossEntropy.apply(logits, targets)
    return loss


class _CrossEntropy(torch.autograd.Function):
    """In fp32. It holds one table the size of the logits, where the stock loss needs three."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> Tensor:
        scores, context.dtype = logits.log_softmax(-1, dtype=torch.float32), logits.dtype
        context.save_for_backward(scores, targets[:, None])
        return -scores.gather(1, targets[:, None]).sum()

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, None]:
        scores, targets = context.saved_tensors
        # Below this, a share would be a denormal number, on which a CPU is very slow.
        shares = scores.clamp_(min=-60).exp_()
        shares.scatter_add_(1, targets, shares.new_full(targets.shape, -1))
        return shares.mul_(outer).to(context.dtype), None
