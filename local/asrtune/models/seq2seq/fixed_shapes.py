"""Pad a batch to one of a few shapes, so that a GPU can replay its pass as a CUDA graph.

No two batches have the same groups of windows. But with the lengths in a tensor, only three sizes
are left: the numbers of frames, tokens and windows. Each is rounded up. The padding is shared out
among spare windows, which have no targets and so change neither the loss nor a gradient.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import pad

from asrtune.models.attention import Offsets
from asrtune.models.ops import rounded_size, upload
from asrtune.models.seq2seq.layers import Ragged, Span
from asrtune.models.seq2seq.tensors import NO_TARGET, DecoderInputs

_LEAST_SPARE_WINDOWS = 40  # which also puts all small batches under one number of windows
_FRAME_SIZES, _TOKEN_SIZES = 8, 2  # sizes per doubling; more for frames, which cost the most


def in_fixed_shapes(
    audio: Ragged, text: DecoderInputs, max_frames: int, max_tokens: int
) -> tuple[Ragged, DecoderInputs]:
    """Pad `audio`, the encoder layers' input, and `text`. The two maxima are for one window."""
    windows = sum(span.rows for span in audio.spans)
    spare = rounded_size(windows + _LEAST_SPARE_WINDOWS, 1) - windows
    frames = rounded_size(len(audio.values) + spare, _FRAME_SIZES)
    tokens = rounded_size(len(text.tokens) + spare, _TOKEN_SIZES)
    device = audio.values.device
    padded_text = DecoderInputs(
        tokens=_padded(text.tokens, tokens),
        positions=_padded(text.positions, tokens),
        spans=[],
        scored=_padded(text.scored, tokens),
        targets=_padded(text.targets, tokens, NO_TARGET),
        offsets=_offsets(text.spans, spare, tokens, max_tokens, device),
    )
    offsets = _offsets(audio.spans, spare, frames, max_frames, device)
    return Ragged(_padded(audio.values, frames), [], offsets), padded_text


def _offsets(
    spans: Sequence[Span], spare: int, total: int, longest: int, device: torch.device
) -> Offsets:
    lengths = [span.length for span in spans for _ in range(span.rows)]
    padding = total - sum(lengths)
    lengths += [(padding + n) // spare for n in range(spare)]
    starts = upload(list(accumulate(lengths, initial=0)), device).int()
    return Offsets(starts, max(longest, *lengths), _bias(spans, total, device))


def _bias(spans: Sequence[Span], total: int, device: torch.device) -> Tensor | None:
    if all(span.bias is None for span in spans):
        return None
    bias, sizes = torch.zeros(total, device=device), [span.rows * span.length for span in spans]
    for part, span in zip(bias[: sum(sizes)].split(sizes), spans, strict=True):
        if span.bias is not None:
            part.view(span.rows, span.length).copy_(span.bias.flatten())
    return bias


def _padded(rows: Tensor, count: int, value: int = 0) -> Tensor:
    return pad(rows, (0, 0) * (rows.ndim - 1) + (0, count - len(rows)), value=value)
