"""Attention functions that choose the fastest implementation for the device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

_FEW_QUERIES = 32
_CACHED_SCORES = 500 * 500  # per head; above this, heads run one by one to fit the CPU's cache
_COLUMN_MULTIPLE = 8  # FlashAttention needs a head width that is a multiple of this


class Offsets(NamedTuple):
    """The boundaries of variable-length sequences that are concatenated in one tensor."""

    starts: Tensor  # int32: the first frame of each sequence, and then the number of all frames
    longest: int  # no sequence is longer
    bias: Tensor | None  # (frames,), added to the attention scores of each key frame


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, dropout: float, causal: bool
) -> Tensor:
    """Apply attention. On a CPU, plain matmuls beat the fused kernel in bf16 or for few queries."""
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
    """Attend within each concatenated sequence, in one FlashAttention call.

    Tensors are (frames, heads, width). The kernel takes no bias, so the bias is appended to the
    keys as one more column, which is multiplied by a column of ones in the queries.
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
