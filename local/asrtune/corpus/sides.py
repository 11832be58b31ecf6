"""The side of the split that each clip has been on, so that it never changes sides."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrtune.corpus.rows import is_test
from asrtune.corpus.split import Names
from asrtune.files import atomically

Digests = NDArray[np.uint64]  # of clips' audio

_NAMES = ("", "train", "valid", "test")
_ENTRY = np.dtype([("digest", "<u8"), ("side", "u1")])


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
