"""Holding out validation and test clips that have as little in common with training as can be."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from asrtune.errors import UserError
from asrtune.files import digest

_HELD_OUT_SHARE = 0.1
_MAX_HELD_OUT_CLIPS = 2000
# A corpus that one or two voices carry is about those voices. Holding out the few others would
# measure something else, so such a corpus is not split by speaker. Likewise for recordings.
_MAX_GROUP_SHARE = 1 / 3


class Traits(NamedTuple):
    """What a clip may have in common with others."""

    audio: str
    recording: Hashable
    speaker: str | None
    sentence: str


# What to keep on one side of the split, from the most that could be wished to the least.
_ATTEMPTS = (
    ("audio", "recording", "speaker", "sentence"),
    ("audio", "recording", "speaker"),
    ("audio", "recording", "sentence"),
    ("audio", "recording"),
    ("audio", "sentence"),
    ("audio",),
)


def hold_out(clips: Sequence[Traits], names: Sequence[str]) -> list[str]:
    """For each clip, one of `names` or "train". The order of the clips does not matter."""
    target = min(max(1, round(len(clips) * _HELD_OUT_SHARE)), _MAX_HELD_OUT_CLIPS)
    for traits in _ATTEMPTS if names else ():
        groups = _groups(clips, traits)
        if max(map(len, groups), default=0) > _MAX_GROUP_SHARE * len(clips) and len(traits) > 1:
            continue
        groups.sort(key=lambda group: digest(min(clips[n].audio for n in group)))
        splits, sizes = ["train"] * len(clips), dict.fromkeys(names, 0)
        for group in groups:
            name = min(sizes, key=sizes.__getitem__)
            if sizes[name] < target and sizes[name] + len(group) <= 2 * target:
                sizes[name] += len(group)
                for n in group:
                    splits[n] = name
        if min(sizes.values()) >= target / 2 and "train" in splits:
            return splits
    if names:
        raise UserError(
            f"{len(clips)} usable clips are too few, or too alike, to set aside "
            f"{' and '.join(names)} clips. Add more, or give --valid_data and --test_data."
        )
    return ["train"] * len(clips)


def _groups(clips: Sequence[Traits], traits: Sequence[str]) -> list[list[int]]:
    """The sets of clips that are linked, directly or through others, by any of `traits`."""
    parent = list(range(len(clips)))

    def root(n: int) -> int:
        while parent[n] != n:
            parent[n] = n = parent[parent[n]]
        return n

    for trait in traits:
        first: dict[Hashable, int] = {}
        for n, clip in enumerate(clips):
            if (value := getattr(clip, trait)) is not None:
                parent[root(n)] = root(first.setdefault(value, n))
    groups = defaultdict(list)
    for n in range(len(clips)):
        groups[root(n)].append(n)
    return list(groups.values())
