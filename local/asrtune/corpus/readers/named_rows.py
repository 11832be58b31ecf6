"""Read ids and texts from a table with a header, for scoring. The audio need not exist."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from asrtune.corpus.readers import columns
from asrtune.corpus.readers.delimited import SEPARATORS, read_records, split_cells
from asrtune.corpus.readers.layout import SAMPLE_RECORDS, Record, TableLayout
from asrtune.corpus.readers.manifest import cell_text, read_objects
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import DELIMITED, JSON, WORKBOOKS, Finder
from asrtune.errors import UserError
from asrtune.text import column_key, read_lines

TextRow = tuple[str, str, int, str]  # its id, text, line and speaker
_HYPOTHESIS = ("hypothesis", "hyp", "prediction", "pred_text")
_REFERENCE = ("reference", "ref")


def is_named_table(path: Path) -> bool:
    return path.suffix.lower() in (*DELIMITED, *JSON, *WORKBOOKS)


def named_rows(path: Path, encoding: str, is_hypothesis: bool) -> list[TextRow] | None:
    """Return the rows, or None for a TSV with no header, whose lines may be `id<TAB>words`."""
    own = _HYPOTHESIS if is_hypothesis else _REFERENCE
    if path.suffix.lower() in JSON:
        return list(_objects(path, encoding, own))
    found = _sheet(path, own) if path.suffix.lower() in WORKBOOKS else _text(path, encoding, own)
    if not found:
        if path.suffix.lower() in (".tsv", ".tab"):
            return None
        raise _lacks_names(str(path))
    layout, records = found
    rows = []
    for line, cells in layout.body(records):
        if any(cells[layout.width :]):
            raise UserError(f"{path}, line {line}: more cells than columns. Quote its text.")
        rows.append(_row(path, line, cells, layout.columns))
    return rows


def _text(
    path: Path, encoding: str, own: Sequence[str]
) -> tuple[TableLayout, Iterator[Record]] | None:
    lines = ((n, text) for n, text in enumerate(read_lines(path, encoding), 1) if text.strip())
    for number, text in islice(lines, SAMPLE_RECORDS):
        for separator in SEPARATORS:
            if layout := _layout(path, (number, split_cells(text, separator)), own):
                return layout, read_records(lines, separator, layout)
    return None


def _sheet(path: Path, own: Sequence[str]) -> tuple[TableLayout, Iterator[Record]] | None:
    from asrtune.corpus.readers.spreadsheet import read_sheets

    for records in read_sheets(path).values():
        for record in records[:SAMPLE_RECORDS]:
            if layout := _layout(path, record, own):
                return layout, iter(records)
    return None


def _objects(path: Path, encoding: str, own: Sequence[str]) -> Iterator[TextRow]:
    for line, item in read_objects(path, encoding):
        if not item:
            raise UserError(f"{path}, line {line} is no JSON object. Mend or remove it.")
        if not (layout := _layout(path, (line, list(item)), own)):
            raise _lacks_names(f"{path}, line {line},")
        values = list(item.values())
        cells = {n: cell_text(role, values[n]) for role, n in layout.columns.items()}
        yield _row(path, line, [cells.get(n, "") for n in range(len(values))], layout.columns)


def _layout(path: Path, record: Record, own: Sequence[str]) -> TableLayout | None:
    """Return the layout if `record` is a header. A column named in `own` is preferred to `text`."""
    line, header = record
    places = [n for n, name in enumerate(header) if column_key(name) in own]
    known = {"text": places[-1]} if places else {}
    found = columns.by_name(header, ReadOptions(Finder(Path())), f"{path}, line {line}", known)
    if "text" not in found or not found.keys() & {"id", "audio"}:
        return None
    found["audio"] = found.get("id", found.get("audio", 0))
    return TableLayout(found, header, line + 1, len(header))


def _row(path: Path, line: int, cells: Sequence[str], places: columns.Columns) -> TextRow:
    if not (key := cells[places["audio"]]):
        raise UserError(f"{path}, line {line} has no id. Give it one, or remove it.")
    return key, cells[places["text"]], line, cells[places["speaker"]] if "speaker" in places else ""


def _lacks_names(place: str) -> UserError:
    return UserError(f"{place} needs one column named id or audio, and one named text.")
