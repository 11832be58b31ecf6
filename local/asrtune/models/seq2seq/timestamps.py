"""`Decoder` wrappers that allow only valid sequences of timestamps and text."""

import torch
from torch import Tensor

from asrtune.models.seq2seq.search import Decoder

_LATEST_FIRST_STEP = 50  # one second


class TimestampRules:
    """Allows only segments that have a start, then text, then a later end."""

    def __init__(self, decoder: Decoder, times: range, end: int) -> None:
        self.device = decoder.device
        self._decoder, self._times, self._end = decoder, times, end
        # For each row: the number of timestamps so far, and the last one. None before any token.
        self._written: tuple[Tensor, Tensor] | None = None

    def advance(self, tokens: Tensor) -> Tensor:
        scores, times, latest = self._decoder.advance(tokens), self._times, tokens[:, -1:]
        count, last = self._written or (latest * 0, torch.full_like(latest, times.start))
        is_time = (latest >= times.start) & (latest < times.stop)
        self._written = count, last = count + is_time, torch.where(is_time, latest, last)

        ids = torch.arange(scores.shape[1], device=self.device)
        between = torch.where(ids == self._end, count == 0, (ids < last) | (ids >= times.stop))
        within = self._banned_within_segment(ids, last, is_time)
        return scores.masked_fill_(torch.where(count % 2 == 1, within, between), -torch.inf)

    def _banned_within_segment(self, ids: Tensor, start: Tensor, is_empty: Tensor) -> Tensor:
        """Return a mask (rows, vocabulary), for segments that began at the times `start`."""
        return (ids == self._end) | ((ids >= self._times.start) & (ids <= start))

    def keep(self, rows: Tensor, clips: Tensor | None) -> None:
        self._decoder.keep(rows, clips)
        if self._written:
            self._written = self._written[0][rows], self._written[1][rows]


class WhisperTimestampRules(TimestampRules):
    def advance(self, tokens: Tensor) -> Tensor:
        is_first, first = self._written is None, self._times.start
        scores = super().advance(tokens)
        if is_first:
            scores[:, first + _LATEST_FIRST_STEP + 1 :].fill_(-torch.inf)
        # Sum over timestamps: a pause's probability is spread over many, which a word outscores.
        is_time = scores[:, first:].logsumexp(-1) > scores[:, :first].amax(-1)
        scores[:, :first].masked_fill_(is_time[:, None], -torch.inf)
        return scores

    def _banned_within_segment(self, ids: Tensor, start: Tensor, is_empty: Tensor) -> Tensor:
        """Ban empty segments, but allow the last segment of a window to have no end time."""
        stop = torch.where(is_empty, self._times.stop, start + 1)
        return (ids >= self._times.start) & (ids < stop)
