"""Files that are whole or absent, stamped records, and digests."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from asrtune.errors import UserError

FORMAT = 1  # of everything stored in data/, dump/ and exp/; see docs/files.md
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


def remove_partial(folder: Path) -> None:
    """Clear away what a killed process was writing."""
    for path in folder.glob(".*.partial"):
        remove(path)


def set_aside(folder: Path, names: Iterable[str]) -> Path:
    """Move them to `folder`/previous/N, which is returned. Nothing of the user's is deleted."""
    place = next(p for n in count(1) if not (p := folder / "previous" / str(n)).exists())
    place.mkdir(parents=True)
    for name in names:
        (folder / name).rename(place / name)
    return place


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
    """Write JSON, stamped with the format version."""
    write_text(path, json.dumps({"format": FORMAT, **record}, indent=1, ensure_ascii=False) + "\n")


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


def signature(path: str | Path) -> tuple[int, int] | None:
    """Size and time of change, which stand for the content of a file too large to read each run."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns
