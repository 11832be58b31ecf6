"""Files that are whole or absent, stamped records, and digests."""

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
    """Yield a place to write a file or a folder, which takes the name `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        for file in filter(Path.is_file, [partial, *partial.rglob("*")]):
            file.chmod(file.stat().st_mode | _READABLE)  # safetensors writes for its owner alone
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
    """Clear away what a killed process was writing."""
    for path in folder.glob(f".{prefix}*.partial"):
        remove(path)


def set_aside(folder: Path, names: Iterable[str]) -> Path:
    """Move them to `folder`/previous/N, which is returned. Nothing of the user's is deleted."""
    place = next(p for n in count(1) if not (p := folder / "previous" / str(n)).exists())
    move(folder, names, place)
    return place


def move(folder: Path, names: Iterable[str], target: Path) -> None:
    """Move them from one folder into another. The first is removed if that leaves it empty."""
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
    """Return the bytes of a file, or of all in a folder. A link counts as itself."""
    return sum(item.lstat().st_size for item in [path, *path.rglob("*")] if not item.is_dir())


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    # A file's name need not be valid text, and may have to be listed all the same.
    with (
        atomically(path) as partial,
        open(partial, "w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(f"{line}\n" for line in lines)


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    """Write JSON, stamped with the format version. A file that says so already is left alone."""
    text = json.dumps({"format": FORMAT, **record}, indent=1, ensure_ascii=False) + "\n"
    if not (path.exists() and path.read_bytes() == text.encode()):
        write_text(path, text)


def format_of(path: Path) -> int:
    read_record(path)  # which names a damaged one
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
    """A short name for bytes, or for anything that JSON can hold."""
    if not isinstance(value, bytes):
        value = json.dumps(value, sort_keys=True, default=str).encode()
    return hashlib.sha256(value).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
