"""Parse times, and the extra numeric columns of a corpus.

Numeric cells are stored almost as typed and parsed later, because it takes the whole column to tell
whether `1,200` has a decimal comma.
"""

import math
import re
import sys
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

from asrtune.corpus.rows import BadRow
from asrtune.errors import UserError
from asrtune.text import column_key

_MAX_CHARACTERS = 32
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(?:e[+-]?\d{1,2})?%?")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")  # as accountants write them
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+%?") for mark in ".,"}
_CLOCK = re.compile(r"(?:(\d{1,3}):)?(\d{1,4}):(\d{1,2}(?:\.\d*)?)")


def numbers_among(cells: Iterable[tuple[str, str]]) -> str:
    """Format the numeric ones of the (column name, cell) pairs as space-separated `name=value`."""
    short = ((name, cell) for name, cell in cells if 0 < len(cell) < _MAX_CHARACTERS)
    found = ((column_key(name), _if_numeric(cell)) for name, cell in short)
    return sys.intern(" ".join(f"{key}={value}" for key, value in found if key and value))


def parse_column(name: str, cells: Collection[str]) -> dict[str, float]:
    """Return the value of each cell of one column, given the cells that `numbers_among` kept."""
    decimal = _decimal_mark(name, cells)
    table = str.maketrans({".": "", ",": "", "%": "", **({decimal: "."} if decimal else {})})
    try:
        return {c: float(c.translate(table)) / (100 if c.endswith("%") else 1) for c in cells}
    except ValueError as error:
        raise UserError(f"filter: the column {name} does not hold numbers alone: {error}") from None


@lru_cache(maxsize=4096)
def _if_numeric(cell: str) -> str:
    text = re.sub(r"[\s'’]", "", unicodedata.normalize("NFKC", cell).lower()).replace("−", "-")
    if negative := _NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    text = {"true": "1", "false": "0"}.get(text, text)
    return text if _NUMBER.fullmatch(text) else ""


def _decimal_mark(name: str, cells: Collection[str]) -> str:
    """Return the column's decimal mark, or "" if its points and commas only group thousands."""
    marked = {cell: marks[-1] for cell in cells if (marks := re.findall("[.,]", cell))}
    decimals = {mark for cell, mark in marked.items() if not _GROUPED[mark].fullmatch(cell)}
    if len(decimals) == 1:
        return str(decimals.pop())
    if not decimals and (not marked or any(cell.count(m) > 1 for cell, m in marked.items())):
        return ""
    if not decimals and len(marked) == len(cells) and set(marked.values()) == {"."}:
        return "."  # written by a program that always prints three decimals
    raise UserError(
        f"filter: in the column {name}, the mark in {min(marked)} may stand before decimals or "
        "between thousands. Write numbers with a decimal point, and no other mark."
    )


def parse_seconds(text: str) -> float:
    """Parse a time such as `62.5`, `62,5` or `1:02.5` into seconds."""
    number = unicodedata.normalize("NFKC", text).replace(",", ".")
    try:
        if clock := ":" in number and _CLOCK.fullmatch(number):
            return round(3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3]), 6)
        if math.isfinite(seconds := float(number)):
            return seconds
    except ValueError:
        pass
    raise BadRow(f"not a time in seconds: {text}")
