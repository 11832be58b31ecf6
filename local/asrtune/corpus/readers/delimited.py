"""Read CSV, TSV and other delimited text, detecting the separator."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path

from asrtune.corpus.readers.layout import (
    SAMPLE_RECORDS,
    Record,
    TableLayout,
    find_layout,
    layout_score,
)
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import has_audio_suffix
from asrtune.corpus.readers.table import read_grid
from asrtune.corpus.rows import Corpus
from asrtune.text import MAX_LINE_CHARACTERS, read_lines

SEPARATORS = "\t|;,"  # a tie goes to the first, which is the least likely to be in a transcript
_MAX_LINES_IN_A_ROW = 100

csv.field_size_limit(MAX_LINE_CHARACTERS)


def read_delimited(path: Path, options: ReadOptions) -> Corpus:
    lines = (
        (n, text) for n, text in enumerate(read_lines(path, options.encoding), 1) if text.strip()
    )
    head = list(islice(lines, SAMPLE_RECORDS))
    if not head:
        return Corpus()
    samples = {
        separator: [(n, cells) for n, text in head if any(cells := split_cells(text, separator))]
        for separator in SEPARATORS
    }
    separator = max(samples, key=lambda separator: layout_score(path, samples[separator], options))
    layout = find_layout(path, samples[separator], options)
    body = dropwhile(lambda line: line[0] < layout.first_line, chain(head, lines))
    return read_grid(path, read_records(body, separator, layout), layout, options)


def _quoted(text: str, separator: str) -> list[str] | None:
    """Parse a line as CSV. Return None if a quote opens a cell but does not close it."""
    # The csv module allows no space between a closing quote and the separator, but people do.
    for spelling in (text.rstrip(" "), re.sub(f'" +(?={re.escape(separator)})', '"', text)):
        try:
            cells = next(
                csv.reader([spelling], delimiter=separator, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            continue
        return [cell.strip() for cell in cells]
    return None


def split_cells(text: str, separator: str) -> list[str]:
    """Split a line into cells. Quotes that do not enclose a cell stay in its text."""
    return ('"' in text and _quoted(text, separator)) or _bare(text, separator)


def _bare(text: str, separator: str) -> list[str]:
    return [cell.strip() for cell in text.split(separator)]


def read_records(
    lines: Iterator[tuple[int, str]], separator: str, layout: TableLayout
) -> Iterator[Record]:
    """Yield each record. A quoted cell may span lines, but not one with another row's audio file.

    That rule distinguishes a multi-line cell from a sentence with an unclosed quote.
    """
    ahead: deque[tuple[int, str]] = deque()
    while line := ahead.popleft() if ahead else next(lines, None):
        number, text = line
        cells = _quoted(text, separator) if '"' in text else _bare(text, separator)
        if cells is None:
            ahead.extend(islice(lines, _MAX_LINES_IN_A_ROW - len(ahead)))
            cells = _continued(text, ahead, separator, layout)
        elif len(cells) < layout.width == text.count(separator) + 1 and separator == "\t":
            cells = None  # stray quotes in two cells, and not one cell with a tab in it
        yield number, cells or _bare(text, separator)


def _continued(
    text: str, ahead: deque[tuple[int, str]], separator: str, layout: TableLayout
) -> list[str] | None:
    """Return the cells of a row that continues in `ahead`, consuming those lines, or None."""
    column = layout.columns["audio"]
    before = _bare(text, separator)
    for count, (_, more) in enumerate(ahead, 1):
        text += " " + more
        if _is_row(more, separator, column, before):
            break
        if cells := _quoted(text, separator):
            for _ in range(count):
                ahead.popleft()
            return cells
    return None


def _is_row(line: str, separator: str, column: int, before: list[str]) -> bool:
    """Return whether `line` and the row `before` both have an audio file or id in `column`."""
    cells = _bare(line, separator)
    if column >= min(len(cells), len(before)):
        return False
    this, that = cells[column].strip('"'), before[column].strip('"')
    if has_audio_suffix(that):
        return has_audio_suffix(this)
    return len(cells) == len(before) and " " not in this + that and any(map(str.isdigit, this))
