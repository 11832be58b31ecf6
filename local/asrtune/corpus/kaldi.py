"""Read and write Kaldi's text tables, in which each line is an id and its value."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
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
    """Write a table sorted as by `LC_ALL=C sort`: code point order is UTF-8's byte order."""
    write_lines(path, (f"{key} {values[key]}".rstrip() for key in sorted(values)))


def kaldi_ids(names: Sequence[str], speakers: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return unique utterance ids and speaker ids, changed only where Kaldi's rules require.

    A clip with no speaker is its own speaker. Kaldi requires that sorting by utterance also sorts
    by speaker. If it does not, each id gets the prefix `SPEAKER-`, and speaker ids lose any
    character that does not sort above `-`.
    """
    ids = unique([name.replace(" ", "_") for name in names])
    owners = [speaker.replace(" ", "_") or key for speaker, key in zip(speakers, ids, strict=True)]
    order = sorted(range(len(ids)), key=ids.__getitem__)
    if all(owners[a] <= owners[b] for a, b in pairwise(order)):
        return ids, owners
    distinct = sorted(set(owners))
    safe = dict(
        zip(distinct, unique([re.sub(r"[\x00-\x2d]", "_", o) for o in distinct]), strict=True)
    )
    ids = [safe[o] if o == key else f"{safe[o]}-{key}" for o, key in zip(owners, ids, strict=True)]
    return ids, [safe[owner] for owner in owners]


def unique(names: Sequence[str]) -> list[str]:
    """Make the names unique by numbering repeats: a, a_2, a_3."""
    taken, seen, result = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        fresh = name
        if seen[name] > 1:
            while (fresh := f"{name}_{seen[name]}") in taken:
                seen[name] += 1
            taken.add(fresh)
        result.append(fresh)
    return result
