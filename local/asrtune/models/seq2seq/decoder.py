"""A decoder a token at a time, with a cache that the beams of a clip share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from asrtune.models.attention import attend
from asrtune.models.seq2seq.layers import Attention, Ragged, TextDecoder

_FEW_ROWS = 10
_Cache = list[tuple[Tensor, Tensor]]  # keys and values for each layer


class CachedDecoder:
    """For `search`."""

    def __init__(
        self,
        decoder: TextDecoder,
        encoded: Ragged,
        chosen: Sequence[int],
        never: Sequence[int] = (),
        not_first: Sequence[int] = (),
    ) -> None:
        """`chosen` are the clips of `encoded` to decode. The others are tokens to suppress."""
        self._decoder = decoder
        self._blocks = [(b, b.audio_attention) for b in decoder.blocks if b.audio_attention]
        clips = [clip for group in encoded.groups() for clip in group]
        audio = pad_sequence([clips[n] for n in chosen], batch_first=True)
        self._device = audio.device
        self._never = torch.tensor(never, dtype=torch.long, device=audio.device)
        self._not_first = list(not_first)
        biases = [
            audio.new_zeros(span.length) if span.bias is None else span.bias.flatten()
            for span in encoded.spans
            for _ in range(span.rows)
        ]
        bias = pad_sequence([biases[n] for n in chosen], batch_first=True, padding_value=-torch.inf)
        self._bias = bias[:, None, None]
        self._audio = [_project(attention, audio) for _, attention in self._blocks]
        self._past: _Cache = []

    def advance(self, tokens: Tensor) -> Tensor:
        seen = self._past[0][0].shape[2] if self._past else 0
        positions = torch.arange(seen, seen + tokens.shape[1], device=self._device)
        x = self._decoder.embed(tokens.to(self._device), positions)
        past = []
        for n, (block, listening) in enumerate(self._blocks):
            normed = block.attention.norm(x)
            keys, values = _project(block.attention, normed)
            if seen:
                keys = torch.cat([self._past[n][0], keys], dim=2)
                values = torch.cat([self._past[n][1], values], dim=2)
            past.append((keys, values))
            x = x + _attend(block.attention, normed, keys, values, None, causal=not seen)
            by_clip = listening.norm(x).view(len(self._bias), -1, x.shape[2])
            x = x + _attend(listening, by_clip, *self._audio[n], self._bias).view(x.shape)
            x = x + block.feed_forward(x)
        self._past = past
        scores = self._logits(self._decoder.norm(x[:, -1])).float().log_softmax(-1)
        if not seen:
            scores[:, self._not_first] = -torch.inf
        return scores.index_fill_(1, self._never, -torch.inf)

    def keep(self, rows: list[int], clips: list[int]) -> None:
        if rows != list(range(len(self._past[0][0]))):
            self._past = _select(self._past, rows)
        if len(clips) < len(self._bias):
            self._audio, self._bias = _select(self._audio, clips), self._bias[clips]

    def _logits(self, x: Tensor) -> Tensor:
        output = self._decoder.output
        if len(x) > _FEW_ROWS or not isinstance(output, nn.Linear):  # it may have an adapter
            logits: Tensor = output(x)
            return logits
        # For a few rows, a CPU multiplies at least twice as fast with the vocabulary on the left.
        logits = (output.weight @ x.T).T
        return logits if output.bias is None else logits + output.bias


def _select(cache: _Cache, rows: list[int]) -> _Cache:
    index = torch.tensor(rows, device=cache[0][0].device)
    return [(keys.index_select(0, index), values.index_select(0, index)) for keys, values in cache]


def _project(attention: Attention, x: Tensor) -> tuple[Tensor, Tensor]:
    keys, values = attention.by_head(attention.key(x)), attention.by_head(attention.value(x))
    return keys.contiguous(), values.contiguous()


def _attend(
    attention: Attention,
    x: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None,
    causal: bool = False,
) -> Tensor:
    mixed = attend(attention.by_head(attention.query(x)), keys, values, bias, 0, causal)
    return attention.output(mixed.transpose(1, 2).flatten(2))
