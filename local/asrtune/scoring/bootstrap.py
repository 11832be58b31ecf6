"""How much an error rate, or one system's gain over another, owes to the luck of the test set."""

from typing import Literal, NamedTuple

import numpy as np

from asrtune.scoring.counts import Metric, Numbers, Score

_RESAMPLES = 2000
_HOPELESS = 80
MIN_UTTERANCES = 10  # below this, resampling cannot show how much the rate varies

TOLERANCE_POINTS = 1.5  # of error rate, that a faster way to decode or an export may lose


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


def shows_no_loss(usual: Score, faster: Score) -> bool:
    """Whether a loss would be seen, and `faster` has none that is beyond noise, or large."""
    metric = telling_metric(usual)
    if len(usual.pairs) < MIN_UTTERANCES or usual.total.rate(metric) >= 100:
        return False
    gain = paired_gain(usual, faster, metric)
    return gain.verdict != "worse" and gain.points >= -TOLERANCE_POINTS


def telling_metric(result: Score) -> Metric:
    """Near 100, a word error rate hardly moves, whatever is written."""
    return "cer" if result.error_rate >= _HOPELESS else result.metric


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
