"""How much an error rate, or one system's gain over another, owes to the luck of the test set."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from asrtune.scoring.error_rate import Metric, Numbers, Score

_RESAMPLES = 2000
_NORMAL_QUANTILE = 1.96
MIN_UTTERANCES = 10  # below this, resampling cannot show how much the rate varies
_MIN_GROUPS, _MIN_EFFECTIVE_GROUPS = 5, 4

TOLERANCE_POINTS = 1.5  # of error rate, that a faster way to decode or an export may lose


class Gain(NamedTuple):
    """In points of error rate; positive where the second system is better."""

    points: float
    low: float  # the 95% interval
    high: float
    verdict: Literal["better", "worse", "unclear"]


def group_numbers(result: Score, labels: Mapping[str, str]) -> Numbers | None:
    """Number the group of each utterance, or return None if the groups are too few to resample.

    `labels` are by id. An utterance without one is a group by itself.
    """
    if not labels:
        return None
    names = [labels.get(pair.id) or f" {pair.id}" for pair in result.pairs]
    groups: Numbers = np.unique(names, return_inverse=True)[1]
    sizes = np.bincount(groups, result.errors_and_lengths(result.metric)[1])
    is_enough = len(sizes) >= _MIN_GROUPS and _effective_count(sizes) >= _MIN_EFFECTIVE_GROUPS
    return groups if is_enough else None


def interval(result: Score, metric: Metric, groups: Numbers | None = None) -> tuple[float, float]:
    """With `groups`, from `group_numbers`, whole groups are drawn in place of utterances."""
    low, high = _interval(result.errors_and_lengths(metric), groups)
    return max(low, 0), high


def paired_gain(first: Score, second: Score, metric: Metric, groups: Numbers | None = None) -> Gain:
    """Both systems get the same draws."""
    saved = first.errors_and_lengths(metric)
    saved[0] -= second.errors_and_lengths(metric)[0]
    low, high = _interval(saved, groups)
    points = round(first.total.rate(metric) - second.total.rate(metric), 4)
    if len(first.pairs) < MIN_UTTERANCES or low <= 0 <= high:
        return Gain(points, low, high, "unclear")
    return Gain(points, low, high, "better" if low > 0 else "worse")


def shows_no_loss(usual: Score, faster: Score) -> bool:
    """Whether a loss would be seen, and `faster` has none that is beyond noise, or large."""
    if len(usual.pairs) < MIN_UTTERANCES or usual.error_rate >= 100:
        return False
    gain = paired_gain(usual, faster, usual.metric)
    return gain.verdict != "worse" and gain.points >= -TOLERANCE_POINTS


def _interval(errors_and_lengths: Numbers, groups: Numbers | None) -> tuple[float, float]:
    """Units with equal counts are alike, so it is enough to draw how many of each kind."""
    units = errors_and_lengths
    if groups is not None:
        units = np.array([np.bincount(groups, row) for row in units])
    kinds, sizes = np.unique(units, axis=1, return_counts=True)
    rng, count = np.random.default_rng(0), sizes.sum()
    shares = sizes / count
    errors, lengths = np.array(
        [kinds @ rng.multinomial(count, shares) for _ in range(_RESAMPLES)]
    ).T
    ends = np.percentile(100 * errors / lengths.clip(min=1), [2.5, 97.5])
    if groups is not None:
        rate = 100 * units[0].sum() / units[1].sum()
        ends = rate + (ends - rate) * _widening(_effective_count(units[1]))
    return round(float(ends[0]), 4), round(float(ends[1]), 4)


def _effective_count(sizes: Numbers) -> float:
    """Kish's: so many groups of one size would tell as much as these."""
    return float(sizes.sum() ** 2 / max(float((sizes**2).sum()), 1))


def _widening(count: float) -> float:
    """Return the factor that makes up for having few groups, whose bootstrap is too narrow.

    It is Bessel's correction, times Student's quantile over the normal one by Fisher's expansion.
    """
    freedom, square = count - 1, _NORMAL_QUANTILE**2
    student = 1 + (square + 1) / 4 / freedom + (5 * square**2 + 16 * square + 3) / 96 / freedom**2
    return math.sqrt(count / freedom) * student
