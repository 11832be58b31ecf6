"""Progress and notes as marked log lines, which the launcher displays, and text formatting."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence

NOTE = "note: "
PROGRESS = "progress: "
_REPORT_EVERY_SECONDS = 1.0


def note(message: str) -> None:
    for line in message.splitlines():
        print(NOTE + line, flush=True)


class Meter:
    """A counter that logs a job's finished work. Jobs with the same label share one bar."""

    def __init__(self, label: str, total: int, done: int = 0) -> None:
        self._label, self._total, self._done = label, total, done
        self._reported_at = -math.inf
        self.advance(0)

    def advance(self, count: int = 1) -> None:
        self._done += count
        now = time.monotonic()
        if now - self._reported_at >= _REPORT_EVERY_SECONDS or self._done >= self._total:
            self._reported_at = now
            print(f"{PROGRESS}{self._done} {self._total} {self._label}", flush=True)


def some_of(names: Sequence[str], limit: int = 5, separator: str = ", ") -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + more


def count_kinds(reasons: Iterable[str]) -> dict[str, int]:
    """Count reasons of the form `kind: details` by their kind, the commonest first."""
    return dict(Counter(reason.partition(": ")[0] for reason in reasons).most_common())


def as_table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Format rows as lines, with the first `left` columns left-aligned and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "   ".join(
            [*map(str.ljust, row[:left], widths), *map(str.rjust, row[left:], widths[left:])]
        )
        for row in rows
    ]


def format_size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
