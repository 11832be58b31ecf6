"""Read Excel and OpenDocument workbooks."""

from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from asrtune.corpus.readers.fields import split_named
from asrtune.corpus.readers.layout import SAMPLE_RECORDS, Record, find_layout
from asrtune.corpus.readers.options import NotACorpus, ReadOptions
from asrtune.corpus.readers.table import read_grid
from asrtune.corpus.rows import Corpus
from asrtune.errors import UserError


def read_sheets(path: Path) -> dict[str, list[Record]]:
    """Return the rows that are not empty, by the name of their sheet."""
    try:
        book = CalamineWorkbook.from_path(path)
        merged = path.suffix.lower() != ".ods"  # calamine cannot report merged cells in ODS
        sheets = {n: book.get_sheet_by_name(n, load_merged_cells=merged) for n in book.sheet_names}
    except CalamineError as error:
        raise UserError(f"{path} cannot be opened as a workbook: {error}") from None
    return {name: _records(sheet) for name, sheet in sheets.items()}


def read_workbook(path: Path, options: ReadOptions) -> Corpus:
    """Read every sheet that lists clips. A sheet's name may give its split."""
    corpus, faults, sheets = Corpus(), {}, read_sheets(path)
    for name, records in sheets.items():
        place = path.with_name(f"{path.name}[{name}]") if len(sheets) > 1 else path
        try:
            layout = find_layout(place, records[:SAMPLE_RECORDS], options)
        except NotACorpus as fault:
            faults[name] = fault
            corpus.notes += [f"Not read: {fault}"] if records else []
        else:
            corpus.extend(read_grid(place, records, layout, options), split_named(name))
    if faults and len(faults) == len(sheets):
        raise next(iter(faults.values()))
    return corpus


def _records(sheet: CalamineSheet) -> list[Record]:
    """Return the non-empty rows. A cell merged over rows, such as a speaker's, fills them all."""
    rows = [list(map(_as_typed, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for cells in rows[top + 1 : bottom + 1]:
            cells[column : column + 1] = rows[top][column : column + 1]
    return [(number, cells) for number, cells in enumerate(rows, 1) if any(cells)]


def _as_typed(cell: object) -> str:
    """Return a cell as text, with no `.0` on an integer: a workbook stores numbers as floats."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
