"""Whether one system's gain over another is more than the luck of the test set."""

from typing import Literal, NamedTuple

import numpy as np

from asrtune.scoring.counts import Score

_RESAMPLES = 2000
_MIN_UTTERANCES = 10  # below this, resampling cannot show how much the rate varies


class Gain(NamedTuple):
    """In points of error rate; positive where the second system is better."""

    points: float
    low: float  # the 95% interval
    high: float
    verdict: Literal["better", "worse", "unclear"]


def paired_gain(first: Score, second: Score) -> Gain:
    """Resample utterances, the same ones for both systems."""
    before, lengths = np.array([c.errors_and_length(first.metric) for c in first.utterances]).T
    saved = before - [counts.errors_and_length(first.metric)[0] for counts in second.utterances]
    rng, count = np.random.default_rng(0), len(saved)
    draws = (rng.integers(count, size=count) for _ in range(_RESAMPLES))
    gains = [100 * saved[draw].sum() / max(lengths[draw].sum(), 1) for draw in draws]
    low, high = (round(float(value), 4) for value in np.percentile(gains, [2.5, 97.5]))
    points = round(first.error_rate - second.error_rate, 4)
    if count < _MIN_UTTERANCES or low <= 0 <= high:
        return Gain(points, low, high, "unclear")
    return Gain(points, low, high, "better" if low > 0 else "worse")
