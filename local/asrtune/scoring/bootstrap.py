"""Bootstrap confidence intervals for an error rate, and for one system's gain over another."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from asrtune.scoring.error_rate import Metric, Numbers, Score

_RESAMPLES = 2000
_NORMAL_QUANTILE = 1.96
MIN_UTTERANCES = 10  # below this, resampling cannot show how much the rate varies
_MIN_GROUPS, _MIN_EFFECTIVE_GROUPS = 5, 4

TOLERANCE_POINTS = 1.5  # the error rate that faster decoding or an export may add, in points


class Gain(NamedTuple):
    """A difference in points of error rate, which is positive if the second system is better."""

    points: float
    low: float  # the 95% interval
    high: float
    verdict: Literal["better", "worse", "unclear"]


def group_numbers(result: Score, labels: Mapping[str, str]) -> Numbers | None:
    """Number the group of each utterance, or return None if the groups are too few to resample.

    `labels` maps utterance ids to groups. An utterance without a label is a group by itself.
    """
    if not labels:
        return None
    names = [labels.get(pair.id) or f" {pair.id}" for pair in result.pairs]
    groups: Numbers = np.unique(names, return_inverse=True)[1]
    sizes = np.bincount(groups, result.errors_and_lengths(result.metric)[1])
    is_enough = len(sizes) >= _MIN_GROUPS and _effective_count(sizes) >= _MIN_EFFECTIVE_GROUPS
    return groups if is_enough else None


def interval(result: Score, metric: Metric, groups: Numbers | None = None) -> tuple[float, float]:
    """Return a rate's 95% interval. With `groups` from `group_numbers`, resample whole groups."""
    low, high = _interval(result.errors_and_lengths(metric), groups)
    return max(low, 0), high


def paired_gain(first: Score, second: Score, metric: Metric, groups: Numbers | None = None) -> Gain:
    """Return the gain of `second` over `first`, using the same resamples for both systems."""
    saved = first.errors_and_lengths(metric)
    saved[0] -= second.errors_and_lengths(metric)[0]
    low, high = _interval(saved, groups)
    points = round(first.total.rate(metric) - second.total.rate(metric), 4)
    if len(first.pairs) < MIN_UTTERANCES or low <= 0 <= high:
        return Gain(points, low, high, "unclear")
    return Gain(points, low, high, "better" if low > 0 else "worse")


def shows_no_loss(usual: Score, faster: Score) -> bool:
    """Return whether the set could reveal a loss, and `faster` has no significant or large one."""
    if len(usual.pairs) < MIN_UTTERANCES or usual.error_rate >= 100:
        return False
    gain = paired_gain(usual, faster, usual.metric)
    return gain.verdict != "worse" and gain.points >= -TOLERANCE_POINTS


def _interval(errors_and_lengths: Numbers, groups: Numbers | None) -> tuple[float, float]:
    """Bootstrap a 95% interval. Equal units are interchangeable, so draw a count of each kind."""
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
    """Return Kish's effective sample size: how many equal groups are as informative as these."""
    return float(sizes.sum() ** 2 / max(float((sizes**2).sum()), 1))


def _widening(count: float) -> float:
    """Return the factor that widens an interval, since a bootstrap of few groups is too narrow.

    It is Bessel's correction, times Student's quantile over the normal one by Fisher's expansion.
    """
    freedom, square = count - 1, _NORMAL_QUANTILE**2
    student = 1 + (square + 1) / 4 / freedom + (5 * square**2 + 16 * square + 3) / 96 / freedom**2
    return math.sqrt(count / freedom) * student
