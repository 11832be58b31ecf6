"""Read Parquet and Arrow files a few rows at a time, including audio embedded in them."""

import io
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from numpy.typing import ArrayLike

from asrtune.corpus.rows import BadRow

_BUFFER_BYTES = 1 << 20  # without a buffer, pyarrow loads all of a row group's column
_AUDIO_BATCH_ROWS = 16


class ArrowFile:
    """Reads columns from a memory-mapped `.arrow` file, or from Parquet for any other suffix."""

    def __init__(self, path: str) -> None:
        self._parquet = None
        if path.lower().endswith(".arrow"):
            self._table = pa.ipc.open_stream(pa.memory_map(path)).read_all()
            self.schema, sizes = self._table.schema, [len(self._table)]
        else:
            self._parquet = pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            self.schema, about = self._parquet.schema_arrow, self._parquet.metadata
            sizes = [about.row_group(n).num_rows for n in range(about.num_row_groups)]
        self.group_starts = list(accumulate(sizes, initial=0))  # the last is the number of rows

    def cells(self, column: str, batch_rows: int = 4096, group: int | None = None) -> Iterator[Any]:
        """Yield the scalars of a column or a struct's `column.field`, in one row group or all."""
        name, _, field = (column, "", "") if column in self.schema.names else column.rpartition(".")
        if self._parquet is None:
            batches = self._table.select([name]).to_batches(batch_rows)
        else:
            groups = None if group is None else [group]
            batches = self._parquet.iter_batches(batch_rows, groups, [column], use_threads=False)
        for batch in batches:
            yield from (
                batch[0].flatten()[batch[0].type.get_field_index(field)] if field else batch[0]
            )

    def filled(self, column: str) -> Sequence[bool]:
        """Return whether each cell is non-null, from Parquet's statistics where they suffice."""
        if self._parquet is not None:
            about = self._parquet.metadata
            groups = map(about.row_group, range(about.num_row_groups))
            chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
            counts = [chunk.statistics for chunk in chunks if chunk.path_in_schema == column]
            if counts and all(c is not None and c.null_count == 0 for c in counts):
                return [True] * self.group_starts[-1]
        return [cell.is_valid for cell in self.cells(column, _AUDIO_BATCH_ROWS)]


class Cursor:
    """Reads embedded audio. It keeps its place in a row group, so rows in order are read once."""

    def __init__(self) -> None:
        self._place: tuple[str, str] | None = None
        self._rows = range(0)  # the rows of the current group that are not yet read
        self._cells: Iterator[Any] = iter(())

    def audio(self, path: str, column: str, row: int) -> bytes:
        try:
            if (path, column) != self._place:
                self._file, self._place, self._rows = ArrowFile(path), (path, column), range(0)
            if row not in self._rows:
                starts = self._file.group_starts
                group = int(np.searchsorted(starts, row, side="right")) - 1
                self._rows = range(starts[group], starts[group + 1])
                self._cells = self._file.cells(column, _AUDIO_BATCH_ROWS, group)
            for _ in range(self._rows.start, row + 1):
                cell = next(self._cells)
        except (pa.ArrowException, OSError) as error:
            self._place = None
            raise BadRow(f"embedded audio cannot be read: {error}") from None
        self._rows = range(row + 1, self._rows.stop)
        if not cell.is_valid:
            raise BadRow("audio is empty")
        if pa.types.is_struct(cell.type):
            return as_file(cell["array"].as_py(), cell["sampling_rate"].as_py())
        return bytes(cell.as_py())


def as_file(array: ArrayLike, rate: int) -> bytes:
    """Encode floats in [-1, 1] or 16-bit integers as an AU file. The shorter axis is channels."""
    samples = np.asarray(array)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fi" or not rate or rate < 0:
        raise BadRow("audio is not an array of samples with its sampling rate")
    peak = float(np.abs(samples.astype(np.float32)).max(initial=0))
    is_float = samples.dtype.kind == "f"
    if not peak <= (4 if is_float else 32768):  # resampled or lossy audio overshoots 1 a little
        raise BadRow(f"samples reach {peak:g}: give floats between -1 and 1, or 16-bit integers")
    samples = samples.astype(np.float32 if is_float else np.int16)
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    file = io.BytesIO()
    # Not WAV: its header for floats has a timestamp, so equal samples would give unequal files.
    soundfile.write(file, samples, rate, format="au", subtype="float" if is_float else "pcm_16")
    return file.getvalue()
