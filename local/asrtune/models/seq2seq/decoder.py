"""Run a decoder one token at a time, with a KV cache whose audio part a clip's beams share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from asrtune.models.attention import attend
from asrtune.models.ops import autocast_input, upload
from asrtune.models.seq2seq.layers import Attention, Ragged, Span, TextDecoder

_FEW_ROWS = 10
_TOKENS_PER_SECOND, _TABLES_OF_SCORES = 15, 3
_Cache = list[tuple[Tensor, Tensor]]  # keys and values for each layer


class CachedDecoder:
    """The `Decoder` that beam search uses for an attention model."""

    def __init__(
        self,
        decoder: TextDecoder,
        encoded: Ragged,
        chosen: Sequence[int],
        never: Sequence[int] = (),
        not_first: Sequence[int] = (),
    ) -> None:
        """Decode the `chosen` clips. Suppress `never` always, and `not_first` at the first step."""
        self._decoder = decoder
        self._blocks = [(b, b.audio_attention) for b in decoder.blocks if b.audio_attention]
        clips = [clip for group in encoded.groups() for clip in group]
        audio = autocast_input(pad_sequence([clips[n] for n in chosen], batch_first=True))
        self.device, self._clips = audio.device, len(audio)
        self._never = upload(never, self.device)
        self._not_first = upload([*never, *not_first], self.device)
        spans = [span for span in encoded.spans for _ in range(span.rows)]
        self._bias = _attention_bias([spans[n] for n in chosen], audio)
        self._audio = [_project(attention, audio) for _, attention in self._blocks]
        self._past: _Cache = []

    def advance(self, tokens: Tensor) -> Tensor:
        seen = self._past[0][0].shape[2] if self._past else 0
        positions = torch.arange(seen, seen + tokens.shape[1], device=self.device)
        x = self._decoder.embed(tokens, positions)
        past = []
        for n, (block, cross) in enumerate(self._blocks):
            normed = autocast_input(block.attention.norm(x))
            keys, values = _project(block.attention, normed)
            if seen:
                keys = torch.cat([self._past[n][0], keys], dim=2)
                values = torch.cat([self._past[n][1], values], dim=2)
            past.append((keys, values))
            x = x + _attend(block.attention, normed, keys, values, None, causal=not seen)
            by_clip = cross.norm(x).view(self._clips, -1, x.shape[2])
            x = x + _attend(cross, by_clip, *self._audio[n], self._bias).view(x.shape)
            x = x + block.feed_forward(x)
        self._past = past
        scores = self._logits(self._decoder.norm(x[:, -1])).log_softmax(-1, dtype=torch.float32)
        return scores.index_fill_(1, self._never if seen else self._not_first, -torch.inf)

    def keep(self, rows: Tensor, clips: Tensor | None) -> None:
        _select(self._past, rows)
        if clips is not None:
            _select(self._audio, clips)
            self._clips, self._bias = len(clips), None if self._bias is None else self._bias[clips]

    def _logits(self, x: Tensor) -> Tensor:
        output = self._decoder.output
        if len(x) > _FEW_ROWS or not (x.is_cpu and isinstance(output, nn.Linear)):
            logits: Tensor = output(x)
            return logits
        # For a few rows, a CPU multiplies at least twice as fast with the vocabulary on the left.
        logits = (output.weight @ x.T).T
        return logits if output.bias is None else logits + output.bias


def decoding_bytes_per_second(decoder: TextDecoder, frame_seconds: float, beam_size: int) -> float:
    """Estimate the memory that the caches and scores take, in half precision.

    It allows for fast speech, and for windows so short that each second brings a row of scores.
    """
    width, vocabulary = decoder.output.in_features, decoder.output.out_features
    per_position = 2 * len(decoder.blocks) * width * 2
    per_row = _TOKENS_PER_SECOND * per_position + _TABLES_OF_SCORES * vocabulary * 4
    return per_position / frame_seconds + beam_size * per_row


def _attention_bias(spans: Sequence[Span], audio: Tensor) -> Tensor | None:
    """Return the bias that masks padding, or None, which lets a GPU use its fastest attention."""
    if all(span.bias is None and span.length == audio.shape[1] for span in spans):
        return None
    zeros = audio.new_zeros(audio.shape[1])
    rows = [zeros[: span.length] if span.bias is None else span.bias.flatten() for span in spans]
    return pad_sequence(rows, batch_first=True, padding_value=-torch.inf)[:, None, None]


def _select(cache: _Cache, rows: Tensor) -> None:
    """Keep only some rows, a layer at a time, so that memory never holds the cache twice."""
    for n, (keys, values) in enumerate(cache):
        cache[n] = keys.index_select(0, rows), values.index_select(0, rows)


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
