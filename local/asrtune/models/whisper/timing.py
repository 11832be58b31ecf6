"""Whisper's own rules for timestamps, where they differ from OWSM's."""

import torch
from torch import Tensor

from asrtune.models.seq2seq.timing import Timed

_LATEST_FIRST_STEP = 50  # one second


class WhisperTimed(Timed):
    def advance(self, tokens: Tensor) -> Tensor:
        is_first, first = self._written is None, self._times.start
        scores = super().advance(tokens)
        if is_first:
            scores[:, first + _LATEST_FIRST_STEP + 1 :].fill_(-torch.inf)
        # The chance of a pause is spread over many times, each of which a word would outscore.
        is_time = scores[:, first:].logsumexp(-1) > scores[:, :first].amax(-1)
        scores[:, :first].masked_fill_(is_time[:, None], -torch.inf)
        return scores

    def _banned_within_segment(self, ids: Tensor, start: Tensor, is_empty: Tensor) -> Tensor:
        """A segment is never empty, and may be left open at the end of a window."""
        stop = torch.where(is_empty, self._times.stop, start + 1)
        return (ids >= self._times.start) & (ids < stop)
