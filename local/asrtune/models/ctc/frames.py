"""Count the output frames that a CTC model produces for a clip of a given length."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.models.ctc.forward import output_frames
from asrtune.models.ctc.network import empty_network, extract, load_extractor

_GRID_SAMPLES = 40  # every window and hop is a multiple, so counts change only at these


class FrameCounter:
    """Maps seconds to frames using the real feature extractor and a model without weights."""

    def __init__(self, folder: Path) -> None:
        self._network, self._extractor = empty_network(folder), load_extractor(folder)
        self._inputs = cache(self._count_inputs)
        self._frames = lru_cache(maxsize=65536)(self._count_frames)

    def __call__(self, seconds: float) -> int:
        return self._frames(round(seconds * SAMPLE_RATE) // _GRID_SAMPLES * _GRID_SAMPLES)

    def _count_frames(self, samples: int) -> int:
        """Extrapolate from short audio, since each further second adds equally many features."""
        seconds, rest = divmod(samples, SAMPLE_RATE)
        per_second = self._inputs(2 * SAMPLE_RATE) - self._inputs(SAMPLE_RATE)
        inputs = self._inputs(SAMPLE_RATE + rest) + (seconds - 1) * per_second
        return max(output_frames(self._network, [inputs])[0], 0)

    def _count_inputs(self, samples: int) -> int:
        return extract(self._extractor, np.zeros(samples, np.float32))[1]
