"""Batches under a budget, for training and for decoding."""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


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
