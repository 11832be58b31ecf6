"""Read a grid of cells, from delimited text or a spreadsheet, with one row per clip."""

from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

from asrtune.corpus.numbers import numbers_among
from asrtune.corpus.readers.fields import make_row
from asrtune.corpus.readers.layout import SAMPLE_RECORDS, Record, TableLayout
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.rows import BadRow, Corpus


def read_grid(
    path: Path, records: Iterable[Record], layout: TableLayout, options: ReadOptions
) -> Corpus:
    body = layout.body(records)
    sample = list(islice(body, SAMPLE_RECORDS))
    root = options.finder.root(path, (cells[layout.columns["audio"]] for _, cells in sample))
    corpus = Corpus(notes=[layout.note] if layout.note else [])
    others = [(n, name) for n, name in enumerate(layout.header) if n not in layout.columns.values()]
    for line, cells in chain(sample, body):
        with corpus.rejecting(path, line):
            if any(cells[layout.width :]):
                raise BadRow("more cells than columns: put quotes round a text with the separator")
            fields = {role: cells[n] for role, n in layout.columns.items()}
            if others:
                fields["numbers"] = numbers_among((name, cells[n]) for n, name in others)
            adapted = options.adapt(fields) if options.adapt else fields
            recording = options.finder.recording(root, fields["audio"])
            corpus.rows.append(make_row(path, line, recording, adapted, options))
    return corpus
