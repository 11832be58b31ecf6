"""Digests of files' contents, cached so that the files are not read on every run.

As in git's index, a file's size and times are only the key under which its digest is cached. So a
copied or touched file keeps its digest, and a replaced one gets a new digest, whatever its times.
"""

import os
import stat
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched
from pathlib import Path

import numpy as np

from asrtune.files import atomically, digest, file_digest

_FILES_PER_TASK, _THREADS = 64, 8


def signature(path: str | Path) -> str:
    """Return a string that changes whenever a regular file does, or "" if there is no such file."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return ""


def content_digests(paths: Sequence[str | Path], cache: Path | None = None) -> list[int]:
    """Return a digest for each file, or 0 where it cannot be read.

    `cache` is the file that stores the digests, by default one in the user's cache.
    """
    cache = cache or user_cache() / "contents.npy"
    keys = np.fromiter(map(_key, paths), np.uint64, len(paths))
    known = np.zeros((2, 1), np.uint64)  # sorted keys, and their digests. Key 0 is for no file
    with suppress(OSError, ValueError, EOFError):
        known = np.load(cache)
    places = np.searchsorted(known[0], keys).clip(max=known.shape[1] - 1)
    found, missing = known[1, places], np.flatnonzero(known[0, places] != keys)
    if len(missing):
        tasks = batched(
            (paths[n] for n in missing.tolist()), min(_FILES_PER_TASK, len(missing) // _THREADS + 1)
        )
        with ThreadPoolExecutor(_THREADS) as pool:
            found[missing] = [value for part in pool.map(_read, tasks) for value in part]
        read = missing[found[missing] != 0]
        known = np.concatenate([known, [keys[read], found[read]]], axis=1)
        with suppress(OSError), atomically(cache) as partial, open(partial, "wb") as file:
            np.save(file, known[:, np.argsort(known[0])])
    return list(found.tolist())


def user_cache() -> Path:
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE, "asrtune")


def _key(path: str | Path) -> int:
    return int(digest(os.fsencode(f"{path} {state}")), 16) if (state := signature(path)) else 0


def _read(paths: Sequence[str | Path]) -> list[int]:
    digests = [0] * len(paths)
    for n, path in enumerate(paths):
        with suppress(OSError):
            digests[n] = int(file_digest(Path(path)), 16)
    return digests
