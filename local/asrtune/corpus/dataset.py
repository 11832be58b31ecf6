"""Save any Python dataset as a Parquet corpus, given a function that extracts each field."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from asrtune.corpus.arrow import as_file
from asrtune.corpus.readers import columns
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import Finder
from asrtune.corpus.rows import BadRow
from asrtune.errors import UserError
from asrtune.files import file_digest

_AUDIO = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_ROW_GROUP_BYTES = 32 << 20
_ROW_BYTES = 1000  # the rough size of a row without its audio


@dataclass(frozen=True)
class Dataset:
    """A Python dataset. `data_info` maps each column to a function that extracts it from an item.

    Audio may be a path, a file's bytes, `(samples, rate)`, a Hugging Face audio dictionary, or bare
    samples at `sample_rate`.
    """

    items: Iterable[Any]
    data_info: Mapping[str, Callable[[Any], Any]]
    sample_rate: int | None = None
    name: str = "dataset"  # names the Parquet file, and so the test set if there are several

    def save(self, folder: Path) -> Path:
        """Write the Parquet file under its digest, so that unchanged data is not prepared again."""
        fields = self._fields()
        schema = pa.schema({role: _AUDIO if role == "audio" else pa.string() for role in fields})
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".") as scratch:
            written = Path(scratch, f"{self.name}.parquet")
            with pq.ParquetWriter(written, schema, compression="none") as writer:
                rows, size = [], 0
                for number, item in enumerate(_each(self.items)):
                    rows.append(
                        {role: self._cell(role, key, item, number) for role, key in fields.items()}
                    )
                    size += len(rows[-1]["audio"]["bytes"] or b"") + _ROW_BYTES
                    if size > _ROW_GROUP_BYTES:
                        writer.write_table(pa.Table.from_pylist(rows, schema))
                        rows, size = [], 0
                if rows:
                    writer.write_table(pa.Table.from_pylist(rows, schema))
            path = folder / file_digest(written) / written.name
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                written.rename(path)
        return path

    def _fields(self) -> dict[str, str]:
        names = list(self.data_info)
        found = columns.by_name(names, ReadOptions(Finder(Path())), "data_info")
        if unknown := [name for n, name in enumerate(names) if n not in found.values()]:
            raise UserError(f"data_info: {unknown[0]!r} is no field that docs/data.md lists.")
        if not found.keys() >= set(columns.NEEDED):
            raise UserError("data_info needs functions for 'speech' and 'text'.")
        return {role: names[n] for role, n in found.items()}

    def _cell(self, role: str, key: str, item: Any, number: int) -> Any:
        try:
            value = self.data_info[key](item)
            if role == "audio":
                return self._audio(value)
            if value is not None and role.startswith("text") and not isinstance(value, str):
                raise BadRow(f"it gives {type(value).__name__}; give the text, not its tokens")
        except BadRow as fault:
            raise UserError(f"data_info[{key!r}], on item {number}: {fault}.") from None
        except Exception as error:
            error.add_note(f"in data_info[{key!r}], on item {number}")
            raise
        return None if value is None else str(value)

    def _audio(self, value: Any) -> dict[str, Any]:
        if isinstance(value, Mapping):
            samples = (value["array"], value["sampling_rate"]) if "array" in value else None
            value = samples or value.get("bytes") or value.get("path")
        if value is None or isinstance(value, str | os.PathLike):
            return {"bytes": None, "path": value and os.path.abspath(value)}
        if isinstance(value, tuple):  # kaldiio puts the rate first, and the others last
            value = as_file(*(value[::-1] if isinstance(value[0], int) else value))
        elif not isinstance(value, bytes):
            if not self.sample_rate:
                raise BadRow(
                    "bare samples need Dataset(..., sample_rate=16000), or their real rate"
                )
            value = as_file(value, self.sample_rate)
        return {"bytes": value, "path": None}


def _each(items: Any) -> Iterable[Any]:
    """Iterate over `items`. A torch dataset is indexed, as it need not raise IndexError to end."""
    if isinstance(items, Mapping):
        return items.values()
    return items if isinstance(items, Iterable) else (items[n] for n in range(len(items)))
