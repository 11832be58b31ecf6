"""Window lengths, and batches under a budget. Training uses the same rules as decoding."""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")
_MARGIN_SECONDS = 0.5  # with no silence after the speech, decoders loop


def short_window(seconds: float, full_window: float) -> float:
    """A whole number of seconds, so that many clips share a length."""
    return min(float(math.ceil(seconds + _MARGIN_SECONDS)), full_window)


def batches(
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
