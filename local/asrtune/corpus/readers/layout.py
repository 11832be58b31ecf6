"""Detect a table's first row and the roles of its columns, by its header or else its content."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from asrtune.corpus.readers import columns
from asrtune.corpus.readers.columns import CHOOSABLE, NEEDED, Columns
from asrtune.corpus.readers.fields import split_named
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import has_audio_suffix
from asrtune.errors import UserError
from asrtune.language import is_code
from asrtune.scoring.normalise import is_unspaced

Record = tuple[int, list[str]]  # a line's number, and its cells
SAMPLE_RECORDS = 200
_NUMBER = re.compile(r"[-+]?\d[\d.,:]*")
# FLEURS has the columns: sentence id, file, raw text, normalised text, letters, samples, gender.
_FLEURS = {"audio": 1, "text": 2}


class TableLayout(NamedTuple):
    columns: Columns
    header: list[str]  # empty if there is none
    first_line: int  # the line on which the data rows begin
    width: int
    note: str = ""  # tells the user what was guessed

    def body(self, records: Iterable[Record]) -> Iterator[Record]:
        """Yield the data rows at the table's width, without empty rows and repeated headers."""
        for line, cells in records:
            if line >= self.first_line and any(cells) and cells != self.header:
                yield line, cells + [""] * (self.width - len(cells))


def layout_score(path: Path, sample: Sequence[Record], options: ReadOptions) -> tuple[int, ...]:
    """Score how much `sample` looks like a corpus, for choosing between separators."""
    if any(_roles_named(cells, options) == len(NEEDED) for _, cells in sample):
        return (1,)
    grid = _transposed([cells for _, cells in sample[:32] if len(cells) > 1])
    return (0, *max((_audio_count(path, cells, options) for cells in grid), default=(0, 0)))


def find_layout(path: Path, sample: Sequence[Record], options: ReadOptions) -> TableLayout:
    """Detect a table's layout from `sample`, its first records that are not empty."""
    above = []  # the records before the first that names an audio file
    for record in sample:
        if any(map(has_audio_suffix, record[1])):
            break
        above.append(record)
    line, header = max(above, key=lambda r: _roles_named(r[1], options), default=(0, []))
    if not _roles_named(header, options) or _width(header) < 2:
        line, header = 0, []
    place = f"{path}, line {line}" if header else str(path)
    body = [record for record in sample if record[0] > line]
    grid = _transposed([cells for _, cells in body])
    known = _numbered(max(len(grid), len(header)), header, options)
    found = columns.by_name(
        header, options, place, known | _named_audio(path, header, grid, options)
    )
    if all(role in found for role in NEEDED) and header:
        return TableLayout(found, header, line + 1, _width(header))

    if "audio" not in found:
        found["audio"] = _audio_column(path, grid, options)
    if not header:  # lines above the first audio file are a title, or an unknown header
        root = options.finder.root(path, grid[found["audio"]])
        named = (has_audio_suffix(c) or options.finder.find(root, c) for c in grid[found["audio"]])
        body = body[next((n for n, is_row in enumerate(named) if is_row), 0) :]
    width = _width(header) if header else mode(_width(cells) for _, cells in body)
    grid = _transposed([cells for _, cells in body if _width(cells) <= width])[:width]
    found = _by_content(place, grid, found, bool(header), options)
    guessed = ", ".join(
        f"{n + 1} is the {role}" for role, n in sorted(found.items(), key=lambda i: i[1])
    )
    return TableLayout(
        found, header, body[0][0], width, f"{path}, from line {body[0][0]}: column {guessed}."
    )


def _roles_named(cells: Sequence[str], options: ReadOptions) -> int:
    return sum(bool(columns.matches(role, cells, options)) for role in NEEDED)


def _numbered(width: int, header: list[str], options: ReadOptions) -> Columns:
    """Return the columns that the user chose by number."""
    numbers = {str(n + 1): n for n in range(width) if str(n + 1) not in header}
    choices = {role: columns.chosen(role, options) or "" for role in CHOOSABLE}
    return {role: numbers[choice] for role, choice in choices.items() if choice in numbers}


def _named_audio(
    path: Path, header: list[str], grid: list[list[str]], options: ReadOptions
) -> Columns:
    """Choose among several columns named for audio, if only one of them lists existing files."""
    rivals = [n for n in columns.matches("audio", header, options) if n < len(grid)]
    real = [n for n in rivals if len(rivals) > 1 and options.finder.count(path, grid[n])]
    return {"audio": real[0]} if len(real) == 1 else {}


def _audio_count(path: Path, cells: list[str], options: ReadOptions) -> tuple[int, int]:
    return options.finder.count(path, cells), sum(map(has_audio_suffix, cells))


def _audio_column(path: Path, grid: list[list[str]], options: ReadOptions) -> int:
    counts = [_audio_count(path, cells, options) for cells in grid]
    best = max(counts, key=sum, default=(0, 0))
    if options.audio_column or not any(best) or len(grid) < 2:
        raise columns.missing(str(path), "audio", options)
    if counts.count(best) > 1:
        raise columns.ambiguity_error(
            str(path), "audio", [f"column {n + 1}" for n, c in enumerate(counts) if c == best]
        )
    return counts.index(best)


def _by_content(
    place: str, grid: list[list[str]], found: Columns, has_header: bool, options: ReadOptions
) -> Columns:
    if not has_header and len(grid) == 7 and set(grid[6]) <= {"MALE", "FEMALE", "OTHER"}:
        return _FLEURS | found
    rest = {n: list(filter(None, cells)) for n, cells in enumerate(grid) if n not in found.values()}
    rest = {n: cells for n, cells in rest.items() if cells}
    numeric = [n for n, cells in rest.items() if all(map(_NUMBER.fullmatch, cells))]
    if "text" not in found:
        wordy = [n for n, cells in rest.items() if _is_wordy(cells)]
        # Single words under another name are more likely a label, such as a gender.
        rivals = wordy or [n for n in rest if n not in numeric and not has_header]
        if options.text_column or not rivals:
            raise columns.missing(place, "text", options)
        if len(rivals) == 2 and "text_ctc" not in found and _restates(*(grid[n] for n in rivals)):
            found = found | {"text_ctc": rivals.pop()}
        if len(rivals) > 1:
            raise columns.ambiguity_error(place, "text", [f"column {n + 1}" for n in rivals])
        found = found | {"text": rivals[0]}
    if has_header:
        return found
    audio = list(filter(None, grid[found["audio"]]))
    if len(set(audio)) < len(audio) and len(numeric) > 1:
        raise UserError(
            f"{place}: its numbers may be times in the recordings. "
            "Add a first line that names the columns, such as audio,start,end,text."
        )
    guesses = [(_role(cells), n) for n, cells in rest.items() if n not in found.values()]
    roles = [role for role, _ in guesses]
    return found | {role: n for role, n in guesses if role and roles.count(role) == 1}


def _is_wordy(cells: list[str]) -> bool:
    """Return whether cells are sentences: they have spaces, or vary in an unspaced script."""
    varied = 2 * len(set(cells)) > len(cells)
    return any(" " in cell for cell in cells) or (varied and is_unspaced(cells))


def _restates(texts: list[str], plainer: list[str]) -> bool:
    """Return whether `plainer` only drops case, punctuation or spaces, like ESPnet's CTC text."""

    def letters(text: str) -> str:
        return re.sub(r"[\W_]", "", text.casefold())

    def is_plainer(text: str, other: str) -> bool:
        return letters(text) == letters(other) and other in (text, other.casefold())

    pairs = [(text, other) for text, other in zip(texts, plainer, strict=True) if other]
    return all(starmap(is_plainer, pairs)) and sum(len(a) - len(b) for a, b in pairs) >= 0


def _role(cells: list[str]) -> str | None:
    """Guess an optional column's role from its cells: split, id, lang, speaker or None."""
    values = set(cells)
    if _is_wordy(cells) or any(re.fullmatch(r"\d+[.,]\d+", cell) for cell in values):
        return None
    if all(map(split_named, values)):
        return "split"
    if len(values) == len(cells):
        return None if all(map(str.isdigit, values)) else "id"
    if all(len(cell) == 2 and cell.islower() and is_code(cell) for cell in values):
        return "lang"
    return "speaker" if 2 * len(values) <= len(cells) else None


def _transposed(rows: Sequence[list[str]]) -> list[list[str]]:
    width = max(map(_width, rows), default=0)
    return [[cells[n] if n < len(cells) else "" for cells in rows] for n in range(width)]


def _width(cells: Sequence[str]) -> int:
    return max((n for n, cell in enumerate(cells, 1) if cell), default=0)
