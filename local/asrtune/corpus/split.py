"""Choose validation and test clips that have as little in common with training as possible.

A trait is something that clips can share: their audio, recording, passage, speaker or sentence.
Clips linked by a trait form a group, which goes to one side of the split as a whole.
"""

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
UNKNOWN = 0  # a trait value that links its clip to no other

HELD_OUT_SHARE = 0.1
_MAX_HELD_OUT_CLIPS = 2000
_OVERSHOOT = 1.25  # times the target size; more would let one large group crowd out several
# Where groups are few, one of them is held out even if it is larger than was asked for.
_MAX_SHARE = {"test": 1 / 3, "valid": 1 / 5}
# A corpus that is mostly one or two speakers is not split by speaker: holding out the few others
# would not measure the speakers that it is about. The same holds for the other traits.
_DOMINANT_SHARE = 1 / 3

# The traits to keep on one side of the split, tried from the strictest choice to the loosest. Equal
# audio always stays together. A passage is part of a recording, for when recordings are too few.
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
Digests = NDArray[np.uint64]  # a digest of each clip's audio

_NAMES = ("", "train", "valid", "test")
_ENTRY = np.dtype([("digest", "<u8"), ("side", "u1")])


class Holdout:
    """Chooses the clips of one held-out set, from one part of the corpus at a time."""

    def __init__(self, name: str, traits: Mapping[str, Numbers], seed: int) -> None:
        """`traits` gives each trait's value for every clip. Clips with equal values share it."""
        self._max_share = _MAX_SHARE[name]
        self._rank = seeded_rank(traits["audio"], seed)
        self._codes = {trait: _codes(values) for trait, values in traits.items()}
        self._held = {trait: np.zeros(len(self._rank) + 1, bool) for trait in traits}
        self._kept = {trait: np.zeros(len(self._rank) + 1, bool) for trait in traits}

    def place(self, held: Numbers | Mask, kept: Numbers | Mask) -> None:
        """Record clips as held out or kept for training. Later clips follow any they link to."""
        for trait, codes in self._codes.items():
            self._held[trait][codes[held]] = True
            self._kept[trait][codes[kept]] = True

    def choose(self, free: Numbers, total: int, old: Numbers) -> Numbers:
        """Return the `free` clips to hold out, in a part of `total` clips with `old` held out."""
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
        """Return whether most `held` clips share the trait with training, so it is moot to try."""
        codes = self._codes[trait][held]
        return bool((self._kept[trait][codes] & (codes != UNKNOWN)).sum() > len(held) / 2)

    def _links(self, trait: str, clips: Numbers) -> Numbers:
        """Return the clips' trait codes, with `UNKNOWN` for a value already on both sides."""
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
    """Move a share of each part's training clips to `name` in `splits`, except `barred` ones.

    A clip that had a split in `earlier` stays on that side, unless `name` cannot then be filled.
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


def seeded_rank(values: Numbers, seed: int) -> Numbers:
    """Return a seeded sort key for each hash, which does not depend on the other hashes."""
    odd = np.random.SeedSequence(seed).generate_state(1, np.uint64) | np.uint64(1)
    return (values.view(np.uint64) * odd).view(np.int64)


def _codes(values: Numbers) -> Numbers:
    """Renumber the values as small integers, keeping equal ones equal and `UNKNOWN` as it is."""
    return np.where(values == UNKNOWN, UNKNOWN, np.unique(values, return_inverse=True)[1] + 1)


def _groups(links: Iterable[Numbers], count: int) -> Numbers:
    """Return each clip's group number: the connected components of the graph of shared traits."""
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


def read_splits(files: Iterable[Path], digests: Digests) -> Names:
    """Return each clip's set name from the first of `files` that lists it, or else ""."""
    sides = np.zeros(len(digests), np.uint8)
    for entries in map(_entries, files):
        if len(entries):
            found = entries[np.searchsorted(entries["digest"], digests).clip(max=len(entries) - 1)]
            sides = np.where((sides == 0) & (found["digest"] == digests), found["side"], sides)
    names: Names = np.array(_NAMES, object)[sides]
    return names


def record_splits(file: Path, digests: Digests, splits: Names) -> None:
    """Add the clips' sets to `file`. A clip with no split keeps the set recorded earlier."""
    new = np.zeros(len(digests), _ENTRY)
    new["digest"] = digests
    for split in set(splits):
        new["side"][splits == split] = _NAMES.index("test" if is_test(split) else split)
    entries = np.concatenate([new[new["side"] > 0], _entries(file)])
    with atomically(file) as partial, open(partial, "wb") as opened:
        np.save(opened, entries[np.unique(entries["digest"], return_index=True)[1]])


def as_digests(texts: Iterable[str]) -> Digests:
    """Parse hexadecimal digests, as utt2digest stores them."""
    return np.fromiter((int(text, 16) for text in texts), np.uint64)


def _entries(file: Path) -> NDArray[Any]:
    return np.load(file) if file.exists() else np.zeros(0, _ENTRY)
