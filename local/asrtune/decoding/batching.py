"""Batches under a budget, for training and for decoding, and shares for jobs and ranks."""

import math
from collections.abc import Callable, Iterable, Sequence

from asrtune.corpus.datadir import Utterance
from asrtune.dealing import deal

_CLIP_OVERHEAD_SECONDS = 10  # its padding costs less than speech does


def batches[Item](
    items: Iterable[Item], cost: Callable[[Item], float], budget: float
) -> list[list[Item]]:
    """Neighbours in cost together, the costliest first. An item over the budget goes alone."""
    result: list[list[Item]] = []
    spent = math.inf
    for item in sorted(items, key=cost, reverse=True):
        if spent + cost(item) > budget:
            result.append([])
            spent = 0.0
        result[-1].append(item)
        spent += cost(item)
    return result


def share_of(clips: Sequence[Utterance], number: int, count: int) -> list[Utterance]:
    """One of `count` shares of about equal work, in order of length. They count from 0."""
    hand = deal([clip.seconds + _CLIP_OVERHEAD_SECONDS for clip in clips], count)[number]
    return sorted((clips[n] for n in hand), key=lambda clip: clip.seconds)
