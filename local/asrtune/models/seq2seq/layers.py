"""Transformer layers for variable-length batches, built from the original model's own modules.

All frames are concatenated in one (frames, width) tensor, so each linear layer runs once, without
padding, however many lengths a batch has. Only attention runs on one group at a time.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout
from torch.utils.checkpoint import checkpoint

from asrtune.models.attention import Offsets, attend, attend_end_to_end
from asrtune.models.ops import autocast_input, fusible

Apply = Callable[[Tensor], Tensor]


class Span(NamedTuple):
    """A group of sequences of one length."""

    rows: int
    length: int
    bias: Tensor | None = None  # added to the attention scores of each key position


class Ragged(NamedTuple):
    """Sequences of several lengths, concatenated into `values` of shape (frames, width)."""

    values: Tensor
    spans: Sequence[Span]
    offsets: Offsets | None = None  # in place of the spans, once the batch has fixed shapes

    @classmethod
    def of(cls, groups: Sequence[Tensor], biases: Iterable[Tensor | None]) -> "Ragged":
        cast = (None if bias is None else autocast_input(bias) for bias in biases)
        spans = [Span(len(g), g.shape[1], bias) for g, bias in zip(groups, cast, strict=True)]
        return cls(torch.cat([group.flatten(0, 1) for group in groups]), spans)

    def groups(self) -> list[Tensor]:
        """Return a view of shape (rows, length, width) for each span."""
        parts = self.values.split([span.rows * span.length for span in self.spans])
        return [part.unflatten(0, span[:2]) for part, span in zip(parts, self.spans, strict=True)]

    def map(self, function: Apply) -> "Ragged":
        return self._replace(values=function(self.values))


@dataclass(frozen=True)
class Attention:
    norm: Apply  # of the layer's input
    query: Apply
    key: Apply
    value: Apply
    output: Apply
    heads: int
    dropout: float  # 0 outside training, here and below

    def __call__(self, x: Ragged, source: Ragged | None = None, causal: bool = False) -> Tensor:
        """Apply cross-attention to `source`, or self-attention if it is None."""
        projections = self.norm, self.query, self.key, self.value
        flat = _project(*projections, x.values, source.values if source else None)
        source = source or x
        if x.offsets and source.offsets:
            q, k, v = (part.unflatten(1, (self.heads, -1)) for part in flat)
            return self.output(
                attend_end_to_end(q, k, v, x.offsets, source.offsets, causal).flatten(1)
            )
        parts = map(Ragged, flat, (x.spans, source.spans, source.spans))
        queries, keys, values = (map(self.by_head, part.groups()) for part in parts)
        mixed = [
            attend(q, k, v, span.bias, self.dropout, causal)
            for q, k, v, span in zip(queries, keys, values, source.spans, strict=True)
        ]
        return self.output(torch.cat([m.transpose(1, 2).flatten(0, 1) for m in mixed]).flatten(1))

    def by_head(self, x: Tensor) -> Tensor:
        """Reshape (rows, length, width) to (rows, heads, length, width of a head)."""
        heads: Tensor = x.unflatten(2, (self.heads, -1))
        return heads.transpose(1, 2)


@fusible
def _project(
    norm: Apply, query: Apply, key: Apply, value: Apply, x: Tensor, source: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    x = autocast_input(norm(x))
    source = x if source is None else source
    return query(x), key(source), value(source)


@dataclass(frozen=True)
class Block:
    """An encoder layer, or a decoder layer if it has `audio_attention` (cross-attention)."""

    attention: Attention
    audio_attention: Attention | None
    feed_forward: Apply  # with its norm
    dropout: float

    def __call__(self, x: Ragged, audio: Ragged | None = None) -> Ragged:
        def add(branch: Tensor) -> Ragged:
            return x._replace(values=x.values + dropout(branch, self.dropout))

        x = add(self.attention(x, causal=self.audio_attention is not None))
        if self.audio_attention:
            x = add(self.audio_attention(x, audio))
        return add(self.feed_forward(x.values))


class TextDecoder(NamedTuple):
    embed: Callable[[Tensor, Tensor], Tensor]  # takes tokens and their positions
    blocks: list[Block]
    norm: Apply
    output: nn.Linear


def run(layer: Callable[..., Ragged], recompute: bool, *inputs: Any) -> Ragged:
    if not recompute:
        return layer(*inputs)
    # Reentrant checkpointing would block the gradient to adapters behind frozen layers.
    output: Ragged = checkpoint(layer, *inputs, use_reentrant=False)
    return output
