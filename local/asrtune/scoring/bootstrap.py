"""How much an error rate, or one system's gain over another, owes to the luck of the test set."""

from typing import Literal, NamedTuple

import numpy as np

from asrtune.scoring.counts import Metric, Numbers, Score

_RESAMPLES = 2000
MIN_UTTERANCES = 10  # below this, resampling cannot show how much the rate varies


class Gain(NamedTuple):
    """In points of error rate; positive where the second system is better."""

    points: float
    low: float  # the 95% interval
    high: float
    verdict: Literal["better", "worse", "unclear"]


def interval(result: Score, metric: Metric) -> tuple[float, float]:
    return _interval(result.errors_and_lengths(metric))


def paired_gain(first: Score, second: Score, metric: Metric) -> Gain:
    """Resample utterances, the same ones for both systems."""
    saved = first.errors_and_lengths(metric)
    saved[0] -= second.errors_and_lengths(metric)[0]
    low, high = _interval(saved)
    points = round(first.total.rate(metric) - second.total.rate(metric), 4)
    if len(first.pairs) < MIN_UTTERANCES or low <= 0 <= high:
        return Gain(points, low, high, "unclear")
    return Gain(points, low, high, "better" if low > 0 else "worse")


def _interval(errors_and_lengths: Numbers) -> tuple[float, float]:
    """Utterances with equal counts are alike, so it is enough to draw how many of each kind."""
    kinds, sizes = np.unique(errors_and_lengths, axis=1, return_counts=True)
    rng, count = np.random.default_rng(0), sizes.sum()
    shares = sizes / count
    errors, lengths = np.array(
        [kinds @ rng.multinomial(count, shares) for _ in range(_RESAMPLES)]
    ).T
    low, high = np.percentile(100 * errors / lengths.clip(min=1), [2.5, 97.5])
    return round(float(low), 4), round(float(high), 4)
