"""Holding a decoder to the grammar of timestamps."""

import torch
from torch import Tensor

from asrtune.models.seq2seq.search import Decoder


class Timed:
    """Allows only segments that have a start, then text, then a later end."""

    def __init__(self, decoder: Decoder, times: range, end: int) -> None:
        self._decoder, self._times, self._end = decoder, times, end
        self._stamps: list[tuple[int, ...]] = []  # that each row has written

    def advance(self, tokens: Tensor) -> Tensor:
        scores, times = self._decoder.advance(tokens), self._times
        latest = tokens[:, -1].tolist()
        rows = zip(self._stamps or [()] * len(tokens), latest, strict=True)
        self._stamps = [(*stamps, token) if token in times else stamps for stamps, token in rows]
        for row, stamps, token in zip(scores, self._stamps, latest, strict=True):
            if len(stamps) % 2:
                self._within_segment(row, stamps[-1], token)
            else:
                ending = row[self._end].clone()
                row[: max(stamps, default=times.start)] = row[times.stop :] = -torch.inf
                row[self._end] = ending if stamps else -torch.inf
        return scores

    def _within_segment(self, scores: Tensor, start: int, latest: int) -> None:
        scores[self._end] = scores[self._times.start : start + 1] = -torch.inf

    def keep(self, rows: list[int], clips: list[int]) -> None:
        self._decoder.keep(rows, clips)
        self._stamps = [self._stamps[row] for row in rows]
