"""The geometry of the report's charts. The template draws them, as SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

Point = tuple[float, float]
_MAX_POINTS = 300
_TICKS = 4


class Axis(NamedTuple):
    ticks: list[float]

    @classmethod
    def covering(cls, values: Sequence[float], least_step: float = 0) -> "Axis":
        """Return an axis that spans `values`, with ticks at round numbers that include 0."""
        low, high = min(0, *values), max(0, *values)
        rough = max((high - low) / _TICKS or 1, least_step)
        unit = 10 ** math.floor(math.log10(rough))
        step = next(n * unit for n in (1, 2, 5, 10) if n * unit >= rough)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls([round(n * step, 10) for n in range(first, last + 1)])

    def at(self, value: float) -> float:
        """Return the position of `value` as a percentage of the axis's length."""
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


class Chart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    lines: Mapping[str, Sequence[Point]]  # by their class in the style sheet

    @classmethod
    def of(cls, title: str, steps: int, **lines: Sequence[Point]) -> "Chart":
        values = [y for line in lines.values() for _, y in line]
        return cls(title, Axis.covering([steps], least_step=1), Axis.covering(values), lines)


def smoothed(points: Sequence[Point]) -> list[Point]:
    """Average neighbouring points until few enough remain to draw. Non-finite ones are dropped."""
    finite = np.array([point for point in points if math.isfinite(point[1])])
    if not len(finite):
        return []
    parts = np.array_split(finite, min(len(finite), _MAX_POINTS))
    return [(float(part[:, 0].mean()), float(part[:, 1].mean())) for part in parts]
