"""Whisper's transformer layers over windows of many lengths at once.

All frames lie end to end in one (frames, width) tensor, so each linear layer runs once, on no
padding, however many lengths a batch has. Only attention looks at one group at a time.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import dropout, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint


class Span(NamedTuple):
    """A group of sequences of one length."""

    rows: int
    length: int
    bias: Tensor | None = None  # added to the attention paid to each position


class Ragged(NamedTuple):
    values: Tensor
    spans: Sequence[Span]

    def groups(self) -> list[Tensor]:
        """Views of shape (rows, length, width)."""
        parts = self.values.split([span.rows * span.length for span in self.spans])
        return [part.unflatten(0, span[:2]) for part, span in zip(parts, self.spans, strict=True)]


def run_stack(stack: Any, x: Ragged, audio: Ragged | None, recompute: bool) -> Ragged:
    """The stock encoder's layers, or, given the `audio` to attend to, the stock decoder's."""
    values = dropout(x.values, stack.dropout, stack.training)
    for layer in stack.layers:
        if recompute:  # the reentrant kind would cut the gradient to adapters behind frozen layers
            values = checkpoint(_layer, layer, values, x.spans, audio, use_reentrant=False)
        else:
            values = _layer(layer, values, x.spans, audio)
    return Ragged(stack.layer_norm(values), x.spans)


def feed_forward(layer: Any, x: Tensor) -> Tensor:
    wide = layer.activation_fn(layer.fc1(layer.final_layer_norm(x)))
    output: Tensor = layer.fc2(dropout(wide, layer.activation_dropout, layer.training))
    return output


def by_head(attention: Any, x: Tensor) -> Tensor:
    """(rows, length, width) to (rows, heads, length, width of a head)."""
    heads: Tensor = x.unflatten(2, (attention.num_heads, -1))
    return heads.transpose(1, 2)


def _layer(layer: Any, x: Tensor, spans: Sequence[Span], audio: Ragged | None) -> Tensor:
    def drop(branch: Tensor) -> Tensor:
        return dropout(branch, layer.dropout, layer.training)

    normed = Ragged(layer.self_attn_layer_norm(x), spans)
    x = x + drop(_attend(layer.self_attn, normed, normed, causal=audio is not None))
    if audio is not None:
        normed = Ragged(layer.encoder_attn_layer_norm(x), spans)
        x = x + drop(_attend(layer.encoder_attn, normed, audio, causal=False))
    return x + drop(feed_forward(layer, x))


def _attend(attention: Any, x: Ragged, source: Ragged, causal: bool) -> Tensor:
    def project(linear: Any, of: Ragged) -> list[Tensor]:
        return [by_head(attention, g) for g in Ragged(linear(of.values), of.spans).groups()]

    queries = project(attention.q_proj, x)
    keys, values = project(attention.k_proj, source), project(attention.v_proj, source)
    rate = attention.dropout if attention.training else 0.0
    mixed = [
        scaled_dot_product_attention(q, k, v, span.bias, rate, causal).transpose(1, 2).flatten(0, 1)
        for q, k, v, span in zip(queries, keys, values, source.spans, strict=True)
    ]
    output: Tensor = attention.out_proj(torch.cat(mixed).flatten(1))
    return output
