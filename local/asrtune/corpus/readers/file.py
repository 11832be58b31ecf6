"""Choose the reader for a file. Readers that need a large library are imported on first use."""

from itertools import chain, islice
from pathlib import Path

from asrtune.corpus.annotations.parse import is_annotations
from asrtune.corpus.readers.annotated import read_annotated
from asrtune.corpus.readers.delimited import read_delimited
from asrtune.corpus.readers.label_studio import is_label_studio, read_label_studio
from asrtune.corpus.readers.lhotse import is_lhotse, read_lhotse
from asrtune.corpus.readers.manifest import read_manifest, read_objects
from asrtune.corpus.readers.options import NotACorpus, ReadOptions
from asrtune.corpus.readers.paths import DELIMITED, JSON, WORKBOOKS, has_audio_suffix
from asrtune.corpus.readers.published import is_spontaneous, spontaneous_fields
from asrtune.corpus.readers.subtitled import is_subtitles, read_one_subtitled
from asrtune.corpus.rows import Corpus

_COLUMNAR = (".parquet", ".arrow")
_ARCHIVES = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z")


def is_table(path: Path) -> bool:
    return _suffix(path) in (*DELIMITED, *JSON, *WORKBOOKS, *_COLUMNAR)


def table_name(path: Path) -> str:
    """Return the file's name without its suffixes, such as `.jsonl.gz`."""
    return _unzipped(path).stem


def read_file(path: Path, options: ReadOptions) -> Corpus:
    """Read a file with the reader for its suffix. An unknown suffix is read as delimited text."""
    suffix = _suffix(path)
    if suffix in _ARCHIVES:
        raise NotACorpus(f"{path} is an archive. Unpack it, and name the folder.")
    if is_annotations(path):
        return read_annotated([path], "", options)
    if has_audio_suffix(path.name) or is_subtitles(path):
        return read_one_subtitled(path, options)
    if suffix in _COLUMNAR:
        from asrtune.corpus.readers.columnar import read_columnar

        return read_columnar(path, options)
    if suffix in WORKBOOKS:
        from asrtune.corpus.readers.spreadsheet import read_workbook

        return read_workbook(path, options)
    if suffix not in JSON:
        adapt = spontaneous_fields if is_spontaneous(path.name) else None
        return read_delimited(path, options._replace(adapt=adapt))
    items = read_objects(path, options.encoding)
    head = list(islice(items, 1))
    first = head[0][1] if head else None
    if first and is_label_studio(first):
        return read_label_studio(path, chain(head, items), options)
    if first and is_lhotse(first):
        return read_lhotse(path, first, options)
    return read_manifest(path, chain(head, items), options)


def _unzipped(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _suffix(path: Path) -> str:
    return _unzipped(path).suffix.lower()
