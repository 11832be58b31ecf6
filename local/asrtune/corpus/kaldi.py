"""Kaldi's text tables: on each line, an id and its value."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from asrtune.errors import UserError
from asrtune.files import write_lines
from asrtune.text import clean, read_lines


class Entry(NamedTuple):
    key: str
    value: str
    line: int


def read_entries(path: Path, encoding: str = "utf-8") -> Iterator[Entry]:
    seen: dict[str, int] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if fields := line.split(maxsplit=1):
            key = clean(fields[0])
            if seen.setdefault(key, number) != number:
                raise UserError(
                    f"{path}, line {number}: the id {key} is already on line {seen[key]}. "
                    "Give each line its own id."
                )
            yield Entry(key, fields[1].rstrip() if len(fields) > 1 else "", number)


def read_values(path: Path, encoding: str = "utf-8") -> dict[str, str]:
    return {key: value for key, value, _ in read_entries(path, encoding)}


def read_optional(path: Path, encoding: str = "utf-8") -> dict[str, str]:
    return read_values(path, encoding) if path.exists() else {}


def write_values(path: Path, values: Mapping[str, object]) -> None:
    """Sorted as `LC_ALL=C sort` does: code point order is the byte order of UTF-8."""
    write_lines(path, (f"{key} {values[key]}".rstrip() for key in sorted(values)))
