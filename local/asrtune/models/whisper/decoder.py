"""Whisper's decoder a token at a time, with a cache that the beams of a clip share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from asrtune.models.whisper.layers import Ragged, by_head, feed_forward

_Cache = list[tuple[Tensor, Tensor]]  # keys and values for each layer


class CachedDecoder:
    """Runs the stock model's own layers, for `search`."""

    def __init__(self, network: Any, encoded: Ragged, chosen: Sequence[int]) -> None:
        """`chosen` are the clips of `encoded` to decode."""
        self._decoder, self._output = network.model.decoder, network.proj_out
        self._never = network.generation_config.suppress_tokens or []
        self._not_first = network.generation_config.begin_suppress_tokens or []
        clips = [clip for group in encoded.groups() for clip in group]
        audio = pad_sequence([clips[n] for n in chosen], batch_first=True)
        self._device = audio.device
        biases = [
            audio.new_zeros(span.length) if span.bias is None else span.bias.flatten()
            for span in encoded.spans
            for _ in range(span.rows)
        ]
        bias = pad_sequence([biases[n] for n in chosen], batch_first=True, padding_value=-torch.inf)
        self._bias = bias[:, None, None]
        self._audio = [_project(layer.encoder_attn, audio) for layer in self._decoder.layers]
        self._past: _Cache = []

    def advance(self, tokens: Tensor) -> Tensor:
        seen = self._past[0][0].shape[2] if self._past else 0
        positions = self._decoder.embed_positions.weight[seen : seen + tokens.shape[1]]
        x = self._decoder.embed_tokens(tokens.to(self._device)) + positions
        past = []
        for n, layer in enumerate(self._decoder.layers):
            normed = layer.self_attn_layer_norm(x)
            keys, values = _project(layer.self_attn, normed)
            if seen:
                keys = torch.cat([self._past[n][0], keys], dim=2)
                values = torch.cat([self._past[n][1], values], dim=2)
            past.append((keys, values))
            x = x + _attend(layer.self_attn, normed, keys, values, is_causal=not seen)
            by_clip = layer.encoder_attn_layer_norm(x).view(len(self._bias), -1, x.shape[2])
            heard = _attend(layer.encoder_attn, by_clip, *self._audio[n], attn_mask=self._bias)
            x = x + heard.view(x.shape)
            x = x + feed_forward(layer, x)
        self._past = past
        # For a few rows, a CPU multiplies four times as fast with the vocabulary on the left.
        logits: Tensor = self._output.weight @ self._decoder.layer_norm(x[:, -1]).T
        scores = logits.T.float().log_softmax(-1)
        scores[:, self._never if seen else self._never + self._not_first] = -torch.inf
        return scores

    def keep(self, rows: list[int], clips: list[int]) -> None:
        if rows != list(range(len(self._past[0][0]))):
            self._past = _select(self._past, rows)
        if len(clips) < len(self._bias):
            self._audio, self._bias = _select(self._audio, clips), self._bias[clips]


def _select(cache: _Cache, rows: list[int]) -> _Cache:
    index = torch.tensor(rows, device=cache[0][0].device)
    return [(keys.index_select(0, index), values.index_select(0, index)) for keys, values in cache]


def _project(attention: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    keys, values = by_head(attention, attention.k_proj(x)), by_head(attention, attention.v_proj(x))
    return keys.contiguous(), values.contiguous()


def _attend(attention: Any, x: Tensor, keys: Tensor, values: Tensor, **mask: Any) -> Tensor:
    queries = by_head(attention, attention.q_proj(x))
    mixed = scaled_dot_product_attention(queries, keys, values, **mask)
    output: Tensor = attention.out_proj(mixed.transpose(1, 2).flatten(2))
    return output
