"""A table with a row for each clip: CSV and its relatives."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from asrtune.corpus.rows import (
    BadRow,
    Corpus,
    ReadOptions,
    Recording,
    Rejection,
    Row,
    find_file,
    parse_clip,
    split_named,
)
from asrtune.corpus.text import clean, read_lines
from asrtune.errors import UserError

SUFFIXES = (".csv", ".tsv")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_COLUMN_NAMES = {
    "audio": "audio audio_path audio_file audio_filepath path file file_name file_path wav",
    "text": "text transcript transcription sentence",
    "speaker": "speaker speaker_id spk client_id",
    "id": "id utt_id utterance_id",
    "split": "split",
    "start": "start start_time",
    "end": "end end_time",
}


def read_table(path: Path, options: ReadOptions) -> Corpus:
    lines = read_lines(path, options.encoding)
    header_line, separator, header = _find_header(path, lines, options)
    columns = _columns(path, header_line, header, options)
    width = max(n for n, name in enumerate(header, 1) if name.strip())
    roots = options.roots(path.parent)
    corpus = Corpus()
    for line, cells in _records(path, lines, header_line, separator):
        if not any(map(str.strip, cells)) or cells == header:
            continue
        fields = {role: cells[n].strip() if n < len(cells) else "" for role, n in columns.items()}
        try:
            if any(map(str.strip, cells[width:])):
                raise BadRow(f"more cells than the header: quote a text that holds {separator!r}")
            corpus.rows.append(_row(path, line, fields, roots))
        except BadRow as fault:
            corpus.rejections.append(Rejection(path, line, str(fault)))
    return corpus


def _row(path: Path, line: int, fields: dict[str, str], roots: list[Path]) -> Row:
    if not fields["audio"]:
        raise BadRow("no audio path")
    audio = find_file(fields["audio"], roots)
    split = fields.get("split")
    if split and not split_named(split):
        raise BadRow(f"split is not train, valid or test: {split}")
    recording = Recording("file", str(audio))
    return Row(
        file=path,
        line=line,
        name=clean(fields.get("id") or audio.stem),
        clip=parse_clip(recording, fields.get("start", ""), fields.get("end", "")),
        text=clean(fields["text"]),
        speaker=clean(fields.get("speaker", "")) or None,
        split=split_named(split or ""),
    )


def _find_header(path: Path, lines: list[str], options: ReadOptions) -> tuple[int, str, list[str]]:
    """The first line, below any title, that names an audio and a text column."""
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES], 1):
        for separator in _SEPARATORS:
            cells = _cells(line, separator)
            if all(_matches(role, cells, options) for role in ("audio", "text")):
                return number, separator, cells
    raise UserError(
        f"{path}: no header names an audio column ({', '.join(_names('audio', options)[:5])}) "
        f"and a text column ({', '.join(_names('text', options))}). "
        "Add a first line `audio,text`, or name yours with --audio_column and --text_column."
    )


def _columns(path: Path, line: int, header: list[str], options: ReadOptions) -> dict[str, int]:
    columns = {}
    for role in _COLUMN_NAMES:
        found = _matches(role, header, options)
        if len(found) > 1:
            remedy = f"Choose with --{role}_column" if role in ("audio", "text") else "Rename one"
            rivals = " and ".join(repr(header[n]) for n in found)
            raise UserError(f"{path}, line {line}: {rivals} could each be the {role}. {remedy}.")
        if found:
            columns[role] = found[0]
    return columns


def _names(role: str, options: ReadOptions) -> list[str]:
    chosen = {"audio": options.audio_column, "text": options.text_column}.get(role)
    return [chosen] if chosen else _COLUMN_NAMES[role].split()


def _matches(role: str, cells: Sequence[str], options: ReadOptions) -> list[int]:
    def plain(name: str) -> str:
        return re.sub(r"[\W_]+", "", clean(name).lower())

    names = set(map(plain, _names(role, options)))
    return [n for n, cell in enumerate(cells) if plain(cell) in names]


def _cells(line: str, separator: str) -> list[str]:
    """One line's cells. Quotes that do not enclose a cell are part of its text."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True), [])
    except csv.Error:
        return line.split(separator)


def _records(
    path: Path, lines: list[str], header_line: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Each record below the header, with the number of its first line."""
    if separator in "\t|":  # one row a line: such files rarely escape their quotes
        for number, line in enumerate(lines[header_line:], header_line + 1):
            yield number, _cells(line, separator)
        return
    body = (line.rstrip() + "\n" for line in lines[header_line:])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    number = header_line + 1
    try:
        for cells in reader:
            if _swallows_rows(cells):
                raise csv.Error
            yield number, cells
            number = header_line + reader.line_num + 1
    except csv.Error:
        raise UserError(
            f'{path}, line {number}: a cell opens with " and does not end with one. '
            'Enclose the whole cell in quotes, and write a quote inside it as "".'
        ) from None


def _swallows_rows(cells: list[str]) -> bool:
    """Whether a cell of several lines names further audio files, so that it is really rows."""
    broken = [cell for cell in cells if "\n" in cell]
    if not broken:
        return False
    suffixes = {PurePosixPath(cell.strip()).suffix for cell in cells if "\n" not in cell}
    return any(s in cell for s in suffixes if s[1:2].isalpha() for cell in broken)
