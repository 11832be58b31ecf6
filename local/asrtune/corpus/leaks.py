"""Find clips that would leak held-out audio into training."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np

from asrtune.corpus.ark import read_ark
from asrtune.corpus.audio import SAMPLE_RATE, Pcm
from asrtune.corpus.fingerprints import LEAST_OVERLAP, SoundIndex, is_same_sound
from asrtune.corpus.rows import Recording, Row, is_test
from asrtune.corpus.split import Digests, Names, Numbers
from asrtune.corpus.store import PEAKS, shards

_ROUNDING_SECONDS = 0.02  # segments that meet may overlap by this much
_GROUP_SAMPLES = 4 * 3600 * SAMPLE_RATE  # how much wanted audio is searched for in one pass
_MAX_MISSES = 4  # false candidates to check per clip, likeliest first; this keeps the time linear

Place = tuple[Path, int]  # an ark, and an offset in it


def find_leaks(
    rows: Sequence[Row], splits: Names, digests: Numbers, seconds: Sequence[float]
) -> dict[int, str]:
    """Return why to drop each row with test audio outside a test set, or valid audio in train."""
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
    """Yield (other, held) row indices for each of `others` that overlaps a held clip in time."""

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


def find_copies(store: Path, wanted: Digests, among: Digests) -> set[tuple[int, int]]:
    """Return the digests of each pair of a `wanted` clip and one `among` that share audio."""
    places, lengths = dict[int, Place](), dict[int, int]()
    for ark, entries in shards(store) if len(among) else ():
        mine = entries[np.isin(entries["digest"], wanted) & (entries["samples"] >= LEAST_OVERLAP)]
        for key, offset, samples in mine[["digest", "offset", "samples"]].tolist():
            places[key], lengths[key] = (ark, offset), samples
    numbers = dict(zip(places, np.cumsum([*lengths.values()]) // _GROUP_SAMPLES, strict=True))
    groups = (list(keys) for _, keys in groupby(places, numbers.__getitem__))
    return {
        (keys[n], other)
        for keys in groups
        for n, other in _search(store, [places[key] for key in keys], among)
        if keys[n] != other
    }


def _search(store: Path, wanted: Sequence[Place], among: Digests) -> Iterator[tuple[int, int]]:
    @lru_cache(maxsize=8)
    def load(ark: Path, offset: int) -> Pcm:
        return read_ark(ark, offset)[1]

    finder, left = SoundIndex(load(*place) for place in wanted), np.unique(among)
    for ark, entries in shards(store):
        places = np.searchsorted(left, entries["digest"]).clip(max=len(left) - 1)
        is_chosen = left[places] == entries["digest"]
        if not (is_chosen.any() and ark.with_suffix(PEAKS).exists()):  # format 1 has no peaks
            continue
        peaks = np.load(ark.with_suffix(PEAKS))
        for clip, candidates in groupby(
            finder.candidates(peaks[is_chosen[peaks["clip"]]]), lambda c: c.clip
        ):
            other, misses = load(ark, int(entries[clip]["offset"])), 0
            for number, _, offset in candidates:
                if is_same_sound(load(*wanted[number]), other, offset):
                    yield number, int(entries[clip]["digest"])
                elif (misses := misses + 1) == _MAX_MISSES:
                    break
