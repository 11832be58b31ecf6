"""Attention, by whichever way is fastest on the device."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_FEW_QUERIES = 32
_CACHED_SCORES = 500 * 500  # for each head; with more, heads take turns in the processor's cache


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


def _plain(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    scores: Tensor = (queries * queries.shape[3] ** -0.5) @ keys.mT
    return (scores if bias is None else scores + bias.to(scores.dtype)).softmax(-1) @ values
