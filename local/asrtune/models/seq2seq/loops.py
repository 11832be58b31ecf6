"""Getting out of repetition loops, as Whisper's stock runtimes do: by ever freer sampling."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from asrtune.models.seq2seq.repeats import repeats
from asrtune.models.seq2seq.search import Decoder, search

TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
_TOKENS_BETWEEN_LOOKS = 16


def search_without_loops(
    start: Callable[[Sequence[int]], Decoder],
    prefix: Sequence[int],
    end: int,
    max_tokens: Sequence[int],
    beam_size: int,
) -> tuple[list[tuple[int, ...]], list[int]]:
    """The tokens of each clip, and which clips looped. `start` makes a decoder for some clips.

    Only a text that never ends counts as a loop, since people repeat themselves too.
    """
    found = search(start(range(len(max_tokens))), prefix, end, max_tokens, beam_size)
    looped = [n for n, text in enumerate(found) if len(text) == max_tokens[n] and repeats(text)]
    pending = looped
    for seed, temperature in enumerate(TEMPERATURES):
        if pending:
            sampler = _Sampler(start(pending), temperature, seed)
            limits = [max_tokens[n] for n in pending]
            retried = search(sampler, prefix, end, limits, beam_size=1, is_hopeless=_loops_again)
            for n, text in zip(pending, retried, strict=True):
                found[n] = text
            pending = [n for n in pending if repeats(found[n])]
    return found, looped


def _loops_again(tokens: Sequence[int]) -> bool:
    return len(tokens) % _TOKENS_BETWEEN_LOOKS == 0 and repeats(tokens)


class _Sampler:
    """Adds Gumbel noise, so that the best token is a sampled one.

    Every row gets the same noise, which makes a clip's text independent of its batch.
    """

    def __init__(self, decoder: Decoder, temperature: float, seed: int) -> None:
        self.device, self._decoder, self._temperature = decoder.device, decoder, temperature
        self._generator = torch.Generator().manual_seed(seed)

    def advance(self, tokens: Tensor) -> Tensor:
        scores = self._decoder.advance(tokens)
        noise = -torch.empty(scores.shape[1]).exponential_(generator=self._generator).log()
        return scores + self._temperature * noise.to(self.device, non_blocking=True)

    def keep(self, rows: Tensor, clips: Tensor | None) -> None:
        self._decoder.keep(rows, clips)
