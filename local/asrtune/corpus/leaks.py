"""Keeping held-out audio out of training."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from asrtune.corpus.rows import Recording, Row, is_test
from asrtune.corpus.split import Names, Numbers

_ROUNDING_SECONDS = 0.02  # segments that meet may overlap by this much


def find_leaks(
    rows: Sequence[Row], splits: Names, digests: Numbers, seconds: Sequence[float]
) -> dict[int, str]:
    """Rows to drop, and why: test audio outside the test sets, and validation audio in training."""
    tested = np.isin(splits, [name for name in set(splits) if is_test(name)])
    train, valid = splits == "train", splits == "valid"
    leaks = {
        n: f"overlaps a clip of the {splits[owner]} set: {rows[owner].name}"
        for n, owner in _overlapping(
            rows, seconds, np.flatnonzero(tested), np.flatnonzero(train | valid)
        )
    }
    for held, others in ((valid, train), (tested, train | valid)):
        owners = dict(zip(digests[held].tolist(), np.flatnonzero(held).tolist(), strict=True))
        for n in np.flatnonzero(others & np.isin(digests, digests[held])).tolist():
            owner = owners[digests[n]]
            leaks[n] = f"same audio as a clip of the {splits[owner]} set: {rows[owner].name}"
    return leaks


def _overlapping(
    rows: Sequence[Row], seconds: Sequence[float], held: Numbers, others: Numbers
) -> Iterator[tuple[int, int]]:
    """Each of `others` that shares time in a recording with one of `held`, and that one."""

    def end(n: int) -> float:
        return rows[n].clip.start + seconds[n]

    def later(a: int, b: int) -> int:
        return max(a, b, key=end)

    spans: dict[Recording, list[int]] = defaultdict(list)
    for n in sorted(held.tolist(), key=lambda n: rows[n].clip.start):
        spans[rows[n].clip.recording.whole].append(n)
    starts = {key: [rows[n].clip.start for n in members] for key, members in spans.items()}
    furthest = {key: list(accumulate(members, later)) for key, members in spans.items()}
    for n in others.tolist():
        recording, start, *_ = rows[n].clip
        if begun := bisect_left(starts.get(recording.whole, ()), end(n) - _ROUNDING_SECONDS):
            owner = furthest[recording.whole][begun - 1]
            if end(owner) > start + _ROUNDING_SECONDS:
                yield n, owner
