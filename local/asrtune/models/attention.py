"""Attention, by whichever way is fastest on the device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

_FEW_QUERIES = 32
_CACHED_SCORES = 500 * 500  # for each head; with more, heads take turns in the processor's cache
_COLUMN_MULTIPLE = 8  # FlashAttention takes no other width of a head


class Offsets(NamedTuple):
    """Where sequences of any lengths lie, when they are laid end to end."""

    starts: Tensor  # int32: the first frame of each sequence, and then the number of all frames
    longest: int  # no sequence is longer
    bias: Tensor | None  # (frames,), added to the attention paid to each frame


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, dropout: float, causal: bool
) -> Tensor:
    """On a CPU, plain products beat the fused kernel in bf16, and for a decoder's few queries."""
    suits_plain = queries.dtype == torch.bfloat16 or queries.shape[2] <= _FEW_QUERIES
    if not (queries.is_cpu and suits_plain) or dropout or causal:
        return scaled_dot_product_attention(queries, keys, values, bias, dropout, causal)
    if queries.shape[2] * keys.shape[2] <= _CACHED_SCORES:
        return _plain(queries, keys, values, bias)
    heads = zip(*(part.split(1, dim=1) for part in (queries, keys, values)), strict=True)
    return torch.cat([_plain(q, k, v, bias) for q, k, v in heads], 1)


def attend_end_to_end(
    queries: Tensor, keys: Tensor, values: Tensor, own: Offsets, source: Offsets, causal: bool
) -> Tensor:
    """Attend within all sequences in one call of FlashAttention, on (frames, heads, width).

    That kernel takes no bias. So the bias becomes one more column of the keys, and meets a column
    of ones in the queries.
    """
    from torch.nn.attention.varlen import varlen_attn

    heads, width = queries.shape[1:]
    if source.bias is not None:
        column = pad(source.bias[:, None, None] * width**0.5, (0, _COLUMN_MULTIPLE - 1))
        keys = torch.cat([keys, column.to(keys.dtype).expand(-1, heads, -1)], 2)
        queries = pad(queries, (0, _COLUMN_MULTIPLE), value=1)
        values = pad(values, (0, _COLUMN_MULTIPLE))
    places = own.starts, source.starts, own.longest, source.longest
    window = (-1, 0 if causal else -1)
    mixed = varlen_attn(queries, keys, values, *places, scale=width**-0.5, window_size=window)
    assert isinstance(mixed, Tensor)
    return mixed[..., :width]


def _plain(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    scores: Tensor = (queries * queries.shape[3] ** -0.5) @ keys.mT
    return (scores if bias is None else scores + bias.to(scores.dtype)).softmax(-1) @ values
