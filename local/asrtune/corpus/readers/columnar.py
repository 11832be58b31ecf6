"""Read Parquet and Arrow tables, the formats of Hugging Face data sets."""

from collections.abc import Iterator
from itertools import islice, repeat
from pathlib import Path

import pyarrow as pa

from asrtune.corpus.arrow import ArrowFile
from asrtune.corpus.numbers import numbers_among
from asrtune.corpus.readers import columns
from asrtune.corpus.readers.fields import make_row
from asrtune.corpus.readers.layout import SAMPLE_RECORDS
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import stem
from asrtune.corpus.rows import Corpus, Recording
from asrtune.errors import UserError


def read_columnar(path: Path, options: ReadOptions) -> Corpus:
    try:
        return _read(path, ArrowFile(str(path)), options)
    except pa.ArrowException as error:
        raise UserError(f"{path} cannot be read: {error}") from None


def _read(path: Path, file: ArrowFile, options: ReadOptions) -> Corpus:
    names = _roles(path, file, options)
    payload, paths = _audio_parts(file.schema.field(names.pop("audio")))
    embedded = file.filled(payload) if payload else [False] * file.group_starts[-1]
    root = options.finder.root(
        path, islice(_texts(file, paths), 0 if all(embedded) else SAMPLE_RECORDS)
    )
    others = [f.name for f in file.schema if _is_numeric(f.type) and f.name not in names.values()]
    wanted = (_texts(file, name) for name in [paths, *names.values(), *others])
    table = zip(embedded, *wanted, strict=False)
    corpus, location = Corpus(), str(path)
    for row, (is_embedded, written, *cells) in enumerate(table):
        with corpus.rejecting(path, row + 1):
            fields = dict(zip(names, cells, strict=False))
            fields["numbers"] = numbers_among(zip(others, cells[len(names) :], strict=True))
            if is_embedded:
                recording = Recording("embedded", location, payload, row)
                # Such audio is already cut. Its times tell where in the original it came from.
                fields = {role: cell for role, cell in fields.items() if role not in columns.TIMES}
                fields["id"] = fields.get("id") or stem(written) or f"{path.stem}_{row + 1}"
            else:
                recording = options.finder.recording(root, written)
            corpus.rows.append(make_row(path, row + 1, recording, fields, options))
    return corpus


def _roles(path: Path, file: ArrowFile, options: ReadOptions) -> dict[str, str]:
    """Map roles to column names. Prefer embedded audio, as paths refer to the publisher's disk."""
    header = file.schema.names
    embedded = [n for n, field in enumerate(file.schema) if _audio_parts(field)[0]]
    named = [n for n in columns.matches("audio", header, options) if n in embedded]
    rivals = named or ([] if options.audio_column else embedded)
    if len(rivals) > 1:
        raise columns.ambiguity_error(str(path), "audio", [repr(header[n]) for n in rivals])
    found = columns.by_name(header, options, str(path), {"audio": rivals[0]} if rivals else {})
    for role in columns.NEEDED:
        if role not in found or (
            role == "text" and pa.types.is_nested(file.schema[found[role]].type)
        ):
            raise columns.missing(str(path), role, options)
    return {role: header[n] for role, n in found.items()}


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    )


def _audio_parts(field: pa.Field) -> tuple[str, str]:
    """Return the names of a column's audio data field and its path field. Either may be empty."""
    if pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type):
        return field.name, ""
    if not pa.types.is_struct(field.type):
        return "", field.name
    parts = {part.name: f"{field.name}.{part.name}" for part in field.type}
    samples = field.name if {"array", "sampling_rate"} <= parts.keys() else ""
    return parts.get("bytes", samples), parts.get("path", "")


def _texts(file: ArrowFile, column: str) -> Iterator[str]:
    values = (cell.as_py() for cell in file.cells(column)) if column else repeat(None)
    return ("" if value is None else str(value).strip() for value in values)
