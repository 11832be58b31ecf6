"""Batched beam search over any decoder with a cache. A beam of one is greedy search.

The device chooses each next token by itself, so the host can launch several steps without waiting
for it. Every few steps the host reads what was chosen, and takes finished clips out of the batch.
The result is the same however often that happens.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from asrtune.models.ops import upload

TOKENS_BETWEEN_READS = {"cpu": 1, "cuda": 8}  # a CPU has nothing to wait for


class Decoder(Protocol):
    """What `search` needs of a model: `beam_size` adjacent rows per clip, and no device syncs."""

    @property
    def device(self) -> torch.device: ...

    def advance(self, tokens: Tensor) -> Tensor:
        """Append `tokens` (rows, n), and return next-token log-probabilities (rows, vocabulary)."""

    def keep(self, rows: Tensor, clips: Tensor | None) -> None:
        """Keep only `rows`, in this order. `clips` are the clips that remain, or None for all."""


class _Candidates(NamedTuple):
    """One step's extensions of the hypotheses, the likeliest first. Each field is (clips, n)."""

    totals: Any  # log-probabilities of the whole hypotheses
    tokens: Any
    parents: Any  # the index, in its clip's beam, of the hypothesis that each one extends


def search(
    decoder: Decoder, prefix: Sequence[int], end: int, max_tokens: Sequence[int], beam_size: int
) -> list[tuple[int, ...]]:
    """Return each clip's best tokens after `prefix`, ranked by log-probability per token.

    A clip leaves the batch when it is finished, so one that loops does not hold up the rest.
    """
    device, beams = decoder.device, _Beams(max_tokens, beam_size, end)
    feed = upload([list(prefix)] * (len(max_tokens) * beam_size), device)
    totals = torch.zeros(len(max_tokens), beam_size, dtype=torch.float64, device=device)
    totals[:, 1:].fill_(-torch.inf)  # a clip's rows start identical, so extend only the first
    while True:
        first_rows = torch.arange(0, len(feed), beam_size, device=device)[:, None]
        steps = []
        for _ in range(min(TOKENS_BETWEEN_READS[device.type], beams.tokens_left)):
            steps.append(_extend(totals, decoder.advance(feed)))
            totals, tokens, parents = _growing(steps[-1], end, beam_size)
            feed = tokens.long().view(-1, 1)
            if beam_size > 1:
                decoder.keep((first_rows + parents.long()).flatten(), None)
        going = beams.record(torch.stack(steps).cpu())
        if not going.any():
            return beams.texts
        if not going.all():
            clips = upload(np.flatnonzero(going), device)
            rows = upload(np.flatnonzero(going.repeat(beam_size)), device)
            decoder.keep(rows, clips)
            totals, feed = totals[clips], feed[rows]


def _extend(totals: Tensor, scores: Tensor) -> Tensor:
    """Extend and rank all hypotheses. Stack the `_Candidates` fields, to copy them in one read."""
    clips, width = len(totals), totals.shape[1] + 1  # one of a row's best may be the end token
    best = scores.topk(width)
    extended = (totals.view(-1, 1) + best.values).view(clips, -1)
    ranked, places = extended.sort(descending=True, stable=True)
    tokens = best.indices.view(clips, -1).gather(1, places)
    return torch.stack([ranked, tokens.double(), (places // width).double()])


def _growing(candidates: Tensor, end: int, beam_size: int) -> Tensor:
    """Return the likeliest of `_extend`'s candidates that have not ended."""
    ended = (candidates[1] == end).byte()
    places = ended.argsort(stable=True)[:, :beam_size]
    return candidates.gather(2, places.expand(len(candidates), -1, -1))


class _Beams:
    """The host's record of the search: the tokens so far, and the finished hypotheses."""

    def __init__(self, max_tokens: Sequence[int], size: int, end: int) -> None:
        self.texts: list[tuple[int, ...]] = [()] * len(max_tokens)  # the best so far, for each clip
        self._size, self._end = size, end
        # These have a row for each clip that is still in the batch.
        self._clips, self._limits = np.arange(len(max_tokens)), np.array(max_tokens)
        self._tokens = np.zeros((len(max_tokens), size, 0), np.int64)
        self._finished = np.full((len(max_tokens), size), -np.inf)  # scores per token, best first

    @property
    def tokens_left(self) -> int:
        return max(int(self._limits.max()) - self._tokens.shape[2], 1)

    def record(self, steps: Tensor) -> Any:
        """Record some steps and drop the clips that finish. Return a mask of the other clips."""
        going = np.ones(len(self._clips), bool)
        for step in steps:
            growing = _growing(step, self._end, self._size)
            going &= ~self._follow(_on_host(step), _on_host(growing), going)
        self._clips, self._limits = self._clips[going], self._limits[going]
        self._tokens, self._finished = self._tokens[going], self._finished[going]
        return going

    def _follow(self, step: _Candidates, growing: _Candidates, going: Any) -> Any:
        """Record one step, and return a mask of the clips that are finished after it."""
        size, length = self._size, self._tokens.shape[2] + 1

        def text(row: int, place: int) -> tuple[int, ...]:
            earlier, last = self._tokens[row, step.parents[row, place]], step.tokens[row, place]
            return (*earlier.tolist(), *([] if last == self._end else [int(last)]))

        is_over = length >= self._limits
        closes = ((step.tokens[:, :size] == self._end) | is_over[:, None]) & going[:, None]
        scores = np.where(closes, step.totals[:, :size] / length, -np.inf)
        for row in np.flatnonzero(scores.max(1) > self._finished[:, 0]).tolist():
            self.texts[self._clips[row]] = text(row, scores[row].argmax())
        self._finished = -np.sort(-np.hstack([self._finished, scores]))[:, :size]
        earlier = self._tokens[np.arange(len(going))[:, None], growing.parents]
        self._tokens = np.dstack([earlier, growing.tokens])
        return is_over | (growing.totals[:, 0] / length <= self._finished[:, -1])


def _on_host(candidates: Tensor) -> _Candidates:
    totals, tokens, parents = candidates.numpy()
    return _Candidates(totals, tokens.astype(np.int64), parents.astype(np.int64))
