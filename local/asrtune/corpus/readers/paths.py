"""Find the audio files that a corpus names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from pathlib import Path

from asrtune.corpus.rows import BadRow, Recording

DELIMITED = (".csv", ".tsv", ".psv", ".tab")
JSON = (".json", ".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
# Suffixes only tell audio from other files and cells. The decoder detects the format by content.
_WITH_TRACKS = (
    ".3gp", ".avi", ".m2ts", ".m4a", ".m4b", ".m4v", ".mka", ".mkv", ".mov", ".mp4", ".mpeg",
    ".mpg", ".mts", ".ts", ".webm", ".wmv",
)  # fmt: skip
_AUDIO_SUFFIXES = (
    ".aac", ".aif", ".aiff", ".amr", ".au", ".caf", ".flac", ".g722", ".mp2", ".mp3", ".oga",
    ".ogg", ".opus", ".sph", ".w64", ".wav", ".wma", *_WITH_TRACKS,
)  # fmt: skip
_USUAL_FOLDERS = ("clips", "wavs", "wav", "audio", "audios")
_PATHS_TRIED = 64
_MAX_DEPTH = 64


def has_audio_suffix(name: str) -> bool:
    return name.lower().endswith(_AUDIO_SUFFIXES)


def may_have_tracks(name: str) -> bool:
    return name.lower().endswith(_WITH_TRACKS)


@lru_cache(maxsize=4096)
def stem(path: str) -> str:
    return os.path.splitext(path.replace("\\", "/").rpartition("/")[2])[0]


class Finder:
    """Resolves a corpus's audio paths. It caches lookups, so create a new one for each reading."""

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        self.find = lru_cache(maxsize=4096)(self._find)
        self._listing = lru_cache(maxsize=256)(_listing)
        self._real = lru_cache(maxsize=4096)(os.path.realpath)

    def root(self, table: Path, paths: Iterable[str]) -> str:
        """Return the folder that most of a table's `paths` are relative to.

        A table has one root, so that a missing file is not confused with a namesake elsewhere.
        """
        sample = list(islice(dict.fromkeys(filter(None, paths)), _PATHS_TRIED))
        folder = table.parent
        below = [folder / table.stem, folder / "audio" / table.stem]
        below += [folder / name for name in _USUAL_FOLDERS]
        best, most = str(folder), 0
        for root in map(str, (folder, *below, *folder.parents, self._cwd)):
            if most < len(sample):
                found = sum(self.find(root, path) is not None for path in sample)
                if found > most:
                    best, most = root, found
        return best

    def count(self, table: Path, paths: list[str]) -> int:
        """Return how many of `paths` are existing files."""
        root = self.root(table, paths)
        return sum(self.find(root, path) is not None for path in paths if path)

    def recording(self, root: str, written: str) -> Recording:
        if not written:
            raise BadRow("no audio path")
        if found := self.find(root, written):
            return found
        raise BadRow(f"audio file not found: {os.path.join(root, written)}")

    def audio(self, root: str, written: str) -> Recording | None:
        """Do as `find`, but prefer audio to video if a name with no suffix fits several files."""
        names = self._listing(root).get(_folded(written), [])
        media = sorted(filter(has_audio_suffix, names), key=lambda n: (may_have_tracks(n), n))
        return self.find(root, media[0] if media else written)

    def _find(self, root: str, written: str) -> Recording | None:
        path: str | None = os.path.join(root, written)
        if not (path and os.path.isfile(path)):
            path = self._respelt(os.path.join(root, os.path.expanduser(written.replace("\\", "/"))))
            if not (path and os.path.isfile(path)):
                return None
        folder, name = os.path.split(path)
        return Recording("file", os.path.join(self._real(folder), name))

    def _respelt(self, path: str) -> str | None:
        """Return the only match for `path`, ignoring case, Unicode form and a missing suffix."""
        names: list[str] = []
        while path and not os.path.exists(path) and len(names) < _MAX_DEPTH:
            path, name = os.path.split(path)
            names.append(name)
        for name in reversed(names):
            matches = self._listing(path).get(_folded(name), [])
            if name not in matches and len(matches) != 1:
                return None
            path = os.path.join(path, name if name in matches else matches[0])
        return path


def _listing(folder: str) -> dict[str, list[str]]:
    entries = defaultdict(list)
    for name in os.listdir(folder) if os.access(folder, os.R_OK) and os.path.isdir(folder) else ():
        entries[_folded(name)].append(name)
        if has_audio_suffix(name):
            entries[_folded(stem(name))].append(name)
    return entries


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
