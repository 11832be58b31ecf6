"""Which clips of the audio store hold the sound of which others."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np

from asrtune.corpus.ark import read_ark
from asrtune.corpus.audio import SAMPLE_RATE, Pcm
from asrtune.corpus.fingerprints import LEAST_OVERLAP, Finder, is_same_sound
from asrtune.corpus.sides import Digests
from asrtune.corpus.store import PEAKS, shards

_GROUP_SAMPLES = 4 * 3600 * SAMPLE_RATE  # of wanted clips, that are looked for in one pass
_MAX_MISSES = 4  # for each clip, among its likeliest candidates. This keeps the time linear

Place = tuple[Path, int]  # an ark, and an offset in it


def find_copies(store: Path, wanted: Digests, among: Digests) -> set[tuple[int, int]]:
    """Return the pairs of a wanted clip and another that share some sound, by their digests."""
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

    finder, left = Finder(load(*place) for place in wanted), np.unique(among)
    for ark, entries in shards(store):
        places = np.searchsorted(left, entries["digest"]).clip(max=len(left) - 1)
        is_chosen = left[places] == entries["digest"]
        if not (is_chosen.any() and ark.with_suffix(PEAKS).exists()):  # format 1 stored none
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
