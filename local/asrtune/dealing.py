"""Sharing out work evenly, among jobs or ranks."""

import heapq
from collections.abc import Sequence


def deal(costs: Sequence[float], count: int) -> list[list[int]]:
    """The places in `costs`, in `count` hands. The costliest left goes to the lightest hand."""
    hands: list[list[int]] = [[] for _ in range(count)]
    loads = [(0.0, hand) for hand in range(count)]
    for n in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        load, hand = loads[0]
        hands[hand].append(n)
        heapq.heapreplace(loads, (load + costs[n], hand))
    return list(map(sorted, hands))
