"""Batched beam search over any decoder with a cache. A beam of one is greedy search."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Decoder(Protocol):
    """Holds `beam_size` neighbouring rows for each clip."""

    def advance(self, tokens: Tensor) -> Tensor:
        """Append `tokens` (rows, n). Returns log-probabilities (rows, vocabulary) for the next."""

    def keep(self, rows: list[int], clips: list[int]) -> None:
        """Go on with only these rows, in this order, which belong to these clips."""


class _Hypothesis(NamedTuple):
    tokens: tuple[int, ...]
    log_probability: float
    row: int  # of the decoder, that it grew from


def search(
    decoder: Decoder,
    prefix: Sequence[int],
    end: int,
    max_tokens: Sequence[int],
    beam_size: int,
    is_hopeless: Callable[[Sequence[int]], bool] = lambda tokens: False,
) -> list[tuple[int, ...]]:
    """For each clip, the tokens after `prefix` that are likeliest per token.

    A clip leaves the batch when it is finished, so one that loops does not hold up the rest.
    """
    start = [_Hypothesis((), 0.0 if n == 0 else -torch.inf, 0) for n in range(beam_size)]
    beams = dict.fromkeys(range(len(max_tokens)), start)
    finished: list[list[tuple[float, tuple[int, ...]]]] = [[] for _ in max_tokens]
    feed = torch.tensor([list(prefix)] * (len(beams) * beam_size))
    while beams:
        best = decoder.advance(feed).topk(beam_size + 1)  # one of them may be the end token
        values, tokens = best.values.tolist(), best.indices.tolist()
        positions, survivors = [], {}
        for position, (clip, beam) in enumerate(beams.items()):
            candidates = [
                _Hypothesis((*old.tokens, token), old.log_probability + value, row)
                for row, old in enumerate(beam, position * beam_size)
                for value, token in zip(values[row], tokens[row], strict=True)
            ]
            candidates.sort(key=lambda candidate: -candidate.log_probability)
            length = len(candidates[0].tokens)
            is_over = length >= max_tokens[clip] or is_hopeless(candidates[0].tokens)
            for candidate in candidates[:beam_size]:
                ended = candidate.tokens[-1] == end
                if ended or is_over:
                    text = candidate.tokens[:-1] if ended else candidate.tokens
                    finished[clip].append((candidate.log_probability / length, text))
            growing = [c for c in candidates if c.tokens[-1] != end][:beam_size]
            leading = sorted((value for value, _ in finished[clip]), reverse=True)[:beam_size]
            settled = (
                len(leading) == beam_size and growing[0].log_probability / length <= leading[-1]
            )
            if not (settled or is_over):
                positions.append(position)
                survivors[clip] = growing
        beams = survivors
        alive = [hypothesis for beam in beams.values() for hypothesis in beam]
        if alive:
            decoder.keep([hypothesis.row for hypothesis in alive], positions)
            feed = torch.tensor([hypothesis.tokens[-1:] for hypothesis in alive])
    return [max(results)[1] for results in finished]
