"""File helpers: atomic writes, JSON records with a format version, locks, and digests."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from asrtune.errors import UserError

FORMAT = 2  # of everything stored in data/, dump/ and exp/; see docs/files.md
os.umask(_umask := os.umask(0o077))  # it can be read only by setting it
_READABLE = 0o666 & ~_umask


class DamagedRecord(UserError):
    pass


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, and rename it to `path` once it is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        for file in filter(Path.is_file, [partial, *partial.rglob("*")]):
            file.chmod(file.stat().st_mode | _READABLE)  # safetensors makes owner-only files
            with open(file, "rb") as written:
                os.fsync(written.fileno())
        partial.replace(path)
    finally:
        remove(partial)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partial(folder: Path, prefix: str = "") -> None:
    """Delete the temporary files that a killed process left in `folder`."""
    for path in folder.glob(f".{prefix}*.partial"):
        remove(path)


def set_aside(folder: Path, names: Iterable[str]) -> Path:
    """Move `names` to a new `folder`/previous/N and return that, so no user's file is deleted."""
    place = next(p for n in count(1) if not (p := folder / "previous" / str(n)).exists())
    move(folder, names, place)
    return place


def move(folder: Path, names: Iterable[str], target: Path) -> None:
    """Move `names` from `folder` into `target`, and remove `folder` if that leaves it empty."""
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(target / name)
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process holds this lock file, and hold it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def size_of(path: Path) -> int:
    """Return the size in bytes of a file, or of a folder's files. Links are not followed."""
    return sum(item.lstat().st_size for item in [path, *path.rglob("*")] if not item.is_dir())


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    # Lines may hold file names that are not valid Unicode, so such characters are escaped.
    with (
        atomically(path) as partial,
        open(partial, "w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(f"{line}\n" for line in lines)


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    """Write JSON with the format version added. A file with the same content is not rewritten."""
    text = json.dumps({"format": FORMAT, **record}, indent=1, ensure_ascii=False) + "\n"
    if not (path.exists() and path.read_bytes() == text.encode()):
        write_text(path, text)


def format_version(path: Path) -> int:
    read_record(path)  # raises an error that names the file if it is damaged
    return int(json.loads(path.read_bytes())["format"])


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = dict(json.loads(path.read_bytes()))
        version = record.pop("format")
    except (ValueError, TypeError, KeyError):
        raise DamagedRecord(f"{path} is damaged. Remove it and run again.") from None
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, from a newer asrtune. Upgrade to open it.")
    return record


def digest(value: Any) -> str:
    """Return a short hash of bytes, or of any value that can be written as JSON."""
    if not isinstance(value, bytes):
        value = json.dumps(value, sort_keys=True, default=str).encode()
    return hashlib.sha256(value).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
