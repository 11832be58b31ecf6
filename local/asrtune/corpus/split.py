"""Holding out validation and test clips that have as little in common with training as can be."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrtune.corpus.rows import is_test
from asrtune.files import atomically

Mask = NDArray[np.bool_]
Numbers = NDArray[np.int64]
Names = NDArray[np.object_]
UNKNOWN = 0  # as a trait's value, shared with no other clip

HELD_OUT_SHARE = 0.1
_MAX_HELD_OUT_CLIPS = 2000
_OVERSHOOT = 1.25  # more would let one large group be the whole set, where several could
# Where groups are few, one of them is held out even if it is larger than was asked for.
_MAX_SHARE = {"test": 1 / 3, "valid": 1 / 5}
# A corpus that is mostly one or two voices is about those voices. Holding out the few others would
# measure something else, so such a corpus is not split by speaker. Likewise for the other traits.
_DOMINANT_SHARE = 1 / 3

# What to keep on one side of the split, from the most that could be wished to the least.
# Equal audio always is. A passage is a stretch of a recording, for when recordings are too few.
_ATTEMPTS = (
    ("recording", "speaker", "sentence"),
    ("recording", "speaker"),
    ("recording", "sentence"),
    ("recording",),
    ("speaker", "sentence"),
    ("speaker",),
    ("passage", "sentence"),
    ("passage",),
    ("sentence",),
    (),
)
Digests = NDArray[np.uint64]  # of clips' audio

_NAMES = ("", "train", "valid", "test")
_ENTRY = np.dtype([("digest", "<u8"), ("side", "u1")])


class Holdout:
    """Fills one held-out set, a part of the corpus at a time."""

    def __init__(self, name: str, traits: Mapping[str, Numbers], seed: int) -> None:
        """Each of `traits` has a number for each clip, which is equal where clips share it."""
        self._max_share = _MAX_SHARE[name]
        self._rank = scramble(traits["audio"], seed)
        self._codes = {trait: _codes(values) for trait, values in traits.items()}
        self._held = {trait: np.zeros(len(self._rank) + 1, bool) for trait in traits}
        self._kept = {trait: np.zeros(len(self._rank) + 1, bool) for trait in traits}

    def place(self, held: Numbers | Mask, kept: Numbers | Mask) -> None:
        """Record clips whose side is settled. Later ones join those they have something of."""
        for trait, codes in self._codes.items():
            self._held[trait][codes[held]] = True
            self._kept[trait][codes[kept]] = True

    def choose(self, free: Numbers, total: int, old: Numbers) -> Numbers:
        """Those of `free` to hold out, in a part of `total` clips of which `old` already are."""
        links = {trait: self._links(trait, free) for trait in self._codes}
        usable = {trait for trait in links if links[trait].any() and not self._is_lost(trait, old)}
        chosen = np.zeros(len(free), bool)
        for attempt in filter(usable.issuperset, _ATTEMPTS):
            tried = {trait: links[trait] for trait in ("audio", *attempt)}
            if (found := self._attempt(free, tried, total, len(old))) is not None:
                chosen = found
                break
        self.place(free[chosen], free[~chosen])
        return free[chosen]

    def _is_lost(self, trait: str, held: Numbers) -> bool:
        """Whether the split so far has given it up, and so should not lose another for its sake."""
        codes = self._codes[trait][held]
        return bool((self._kept[trait][codes] & (codes != UNKNOWN)).sum() > len(held) / 2)

    def _links(self, trait: str, clips: Numbers) -> Numbers:
        """A speaker who is already on both sides can no longer be kept to one."""
        codes = self._codes[trait][clips]
        return np.where(self._held[trait][codes] & self._kept[trait][codes], UNKNOWN, codes)

    def _attempt(
        self, free: Numbers, links: Mapping[str, Numbers], total: int, already: int
    ) -> Mask | None:
        group = _groups(links.values(), len(free))
        sizes = np.bincount(group)

        def tied_to(side: Mapping[str, Mask]) -> Mask:
            tied = [side[trait][codes] & (codes != UNKNOWN) for trait, codes in links.items()]
            return np.bincount(group, np.any(tied, axis=0)) > 0

        held, kept = tied_to(self._held), tied_to(self._kept)
        dominant = sizes > _DOMINANT_SHARE * total
        carried = not already and sizes[dominant].sum() > total / 2
        if len(links) > 1 and (carried or (held & (kept | dominant)).any()):
            return None

        target = min(max(1, round(total * HELD_OUT_SHARE)), _MAX_HELD_OUT_CLIPS)
        count = already + sizes[held].sum()
        ranks = np.full(len(sizes), np.iinfo(np.int64).max)
        np.minimum.at(ranks, group, self._rank[free])
        candidates = np.flatnonzero(~held & ~kept)
        for n in candidates[np.argsort(ranks[candidates])]:
            if count >= target:
                break
            if count + sizes[n] <= _OVERSHOOT * target:
                held[n], count = True, count + sizes[n]
        if not already and count < target / 2:
            rest = [n for n in candidates if not held[n] and sizes[n] <= self._max_share * total]
            if not rest:
                return None
            held[min(rest, key=lambda n: (sizes[n], ranks[n]))] = True
        return held[group] if already or len(free) < total or not held.all() else None


def hold_out(
    name: str,
    splits: Names,
    parts: Sequence[Numbers],
    earlier: Names,
    traits: Mapping[str, Numbers],
    seed: int,
    barred: Mask | None = None,
) -> None:
    """In `splits`, move a share of each part's training clips to `name`, but none that is `barred`.

    A clip that had a split in `earlier` stays on that side, unless `name` cannot be filled so.
    """
    barred = np.zeros(len(splits), bool) if barred is None else barred
    parts = [part[splits[part] == "train"] for part in parts]
    pool = np.concatenate([*parts, np.empty(0, np.int64)])
    pool = pool[~barred[pool]]
    old, new = pool[earlier[pool] == name], pool[earlier[pool] == ""]
    free = np.zeros(len(splits), bool)
    free[new if len(old) or len(new) >= max(HELD_OUT_SHARE * len(pool), 1) else pool] = True
    splits[old] = name
    holdout = Holdout(name, traits, seed)
    holdout.place(splits == name, (splits == "train") & ~free)
    for part in parts:
        # Where most clips are barred, the test set must leave some of the others for validation.
        total = min(len(part), round(np.count_nonzero(~barred[part]) / HELD_OUT_SHARE / 2))
        if free[part].any():
            splits[holdout.choose(part[free[part]], total, part[splits[part] == name])] = name


def scramble(values: Numbers, seed: int) -> Numbers:
    """A seeded order for hashes, in which no rank depends on what other values there are."""
    odd = np.random.SeedSequence(seed).generate_state(1, np.uint64) | np.uint64(1)
    return (values.view(np.uint64) * odd).view(np.int64)


def _codes(values: Numbers) -> Numbers:
    """The same equalities in small numbers."""
    return np.where(values == UNKNOWN, UNKNOWN, np.unique(values, return_inverse=True)[1] + 1)


def _groups(links: Iterable[Numbers], count: int) -> Numbers:
    """Numbers the sets of clips that are linked, directly or through others."""
    root, edges = np.arange(count), []
    for codes in links:
        known = np.flatnonzero(codes != UNKNOWN)
        _, first, inverse = np.unique(codes[known], return_index=True, return_inverse=True)
        edges.append([known, known[first][inverse]])
    ends = np.concatenate(edges, axis=1)
    while (ends := root[ends[:, root[ends[0]] != root[ends[1]]]]).size:
        np.minimum.at(root, ends.max(axis=0), ends.min(axis=0))
        while (root != (shortcut := root[root])).any():
            root = shortcut
    return np.unique(root, return_inverse=True)[1]


def read_sides(files: Iterable[Path], digests: Digests) -> Names:
    """Return each clip's side in the first of `files` that knows it, or else nothing."""
    sides = np.zeros(len(digests), np.uint8)
    for entries in map(_entries, files):
        if len(entries):
            found = entries[np.searchsorted(entries["digest"], digests).clip(max=len(entries) - 1)]
            sides = np.where((sides == 0) & (found["digest"] == digests), found["side"], sides)
    names: Names = np.array(_NAMES, object)[sides]
    return names


def record_sides(file: Path, digests: Digests, splits: Names) -> None:
    """Add these clips to those that the file has. One with no split keeps the side that it had."""
    new = np.zeros(len(digests), _ENTRY)
    new["digest"] = digests
    for split in set(splits):
        new["side"][splits == split] = _NAMES.index("test" if is_test(split) else split)
    entries = np.concatenate([new[new["side"] > 0], _entries(file)])
    with atomically(file) as partial, open(partial, "wb") as opened:
        np.save(opened, entries[np.unique(entries["digest"], return_index=True)[1]])


def as_digests(texts: Iterable[str]) -> Digests:
    """From the form that utt2digest has."""
    return np.fromiter((int(text, 16) for text in texts), np.uint64)


def _entries(file: Path) -> NDArray[Any]:
    return np.load(file) if file.exists() else np.zeros(0, _ENTRY)
