"""Whisper's own rules for timestamps, where they differ from OWSM's."""

import torch
from torch import Tensor

from asrtune.models.seq2seq.timing import Timed

_LATEST_FIRST_STEP = 50  # one second


class WhisperTimed(Timed):
    def advance(self, tokens: Tensor) -> Tensor:
        scores, first = super().advance(tokens), self._times.start
        if not self._stamps[0]:
            scores[:, first + _LATEST_FIRST_STEP + 1 :] = -torch.inf
        # The chance of a pause is spread over many times, each of which a word would outscore.
        is_time = scores[:, first:].logsumexp(-1) > scores[:, :first].amax(-1)
        scores[:, :first].masked_fill_(is_time[:, None], -torch.inf)
        return scores

    def _within_segment(self, scores: Tensor, start: int, latest: int) -> None:
        """A segment is never empty, and may be left open at the end of a window."""
        scores[self._times.start : self._times.stop if latest == start else start + 1] = -torch.inf
