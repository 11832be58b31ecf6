"""Filtering training clips by numeric columns: quality scores, duration, or the corpus's own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asrtune.config import Filter
from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import read_optional
from asrtune.corpus.numbers import parse_column
from asrtune.errors import UserError
from asrtune.models.window import SURE, Edges
from asrtune.progress import as_table, some_of
from asrtune.quality.scores import ERRORS, SCORES, numbers_of, read_table
from asrtune.text import column_key

Column = NDArray[np.float64]  # with NaN where a clip has no value
_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_WORST_ROWS = 5
_WIDTH = 70


class Columns:
    def __init__(self, clips: Sequence[Utterance], folder: Path, scores: Path | None) -> None:
        """Read columns from `folder`, the clips' set in data/, and `scores`, their quality.tsv."""
        self.clips, self._folder, self._scores = clips, folder, scores

    def __getitem__(self, name: str) -> Column:
        """Return a column. A quality score takes precedence over a corpus column of that name."""
        if (key := column_key(name)) in self.measured:
            return self.measured[key]
        if cells := self._corpus_cells.get(key):
            values, column = parse_column(name, set(cells.values())), self._empty()
            column[list(cells)] = [values[cell] for cell in cells.values()]
            return column
        remedy = f"There are: {some_of(sorted({*self.measured, *self._corpus_cells}), 30)}."
        if name in SCORES:
            remedy = "Name a model that gives it, as in --set quality.models=openai/whisper-small"
        raise UserError(f"filter: no training clip has a number for {name}. {remedy}")

    @cached_property
    def measured(self) -> dict[str, Column]:
        columns = defaultdict[str, Column](self._empty)
        for row in read_table(self._scores) if self._scores else ():
            if (place := self._places.get(row["id"])) is not None:
                for name, number in numbers_of(row).items():
                    columns[name][place] = number
        return {**columns, "seconds": np.array([clip.seconds for clip in self.clips])}

    def unknown(self, bounds: Filter) -> dict[str, int]:
        """Count the clips that have no value, for each bounded column that has such clips."""
        counts = {name: int(np.isnan(self[name]).sum()) for name in bounds.min | bounds.max}
        return {name: count for name, count in counts.items() if count}

    def failing(self, bounds: Filter) -> dict[int, str]:
        """Map the index of each out-of-bounds clip to the reason. A clip with no value passes."""
        reasons: dict[int, str] = {}
        for word, limits, beyond in [
            ("below", bounds.min, np.less),
            ("above", bounds.max, np.greater),
        ]:
            for name, limit in limits.items():
                column = self[name]
                if self._scores and name in SCORES and not 0 <= limit <= 1:
                    raise UserError(
                        f"filter: {name} lies between 0 and 1, so {limit:g} is no bound."
                    )
                for n in np.flatnonzero(beyond(column, limit)).tolist():
                    reasons.setdefault(n, f"{name} {word} {limit:g}: {column[n]:g}")
        return reasons

    def sure_edges(self, most_errors: float | None) -> list[Edges]:
        """Return whether each clip's start and end have a CER within the limit. None passes all."""
        if most_errors is None:
            return [SURE] * len(self.clips)
        heads, tails = ((self[name] <= most_errors).tolist() for name in ("head_cer", "tail_cer"))
        return list(zip(heads, tails, strict=True))

    @cached_property
    def _corpus_cells(self) -> dict[str, dict[int, str]]:
        cells = defaultdict[str, dict[int, str]](dict)
        for key, numbers in read_optional(self._folder / "utt2numbers").items():
            for number in numbers.split() if key in self._places else ():
                name, _, cell = number.partition("=")
                cells[name][self._places[key]] = cell
        return dict(cells)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {clip.id: n for n, clip in enumerate(self.clips)}

    def _empty(self) -> Column:
        return np.full(len(self.clips), np.nan)


def describe_scores(columns: Columns, table: Path, edge_cer: float) -> Iterator[str]:
    hours = columns["seconds"] / 3600
    rows = [[f"hours kept, of {hours.sum():.2f}", *map(str, _THRESHOLDS)]]
    for name in filter(columns.measured.__contains__, SCORES):
        side, sign = ("max", 1) if name in ERRORS else ("min", -1)
        kept = (hours[~(sign * columns[name] > sign * limit)].sum() for limit in _THRESHOLDS)
        rows.append([f"filter.{side}.{name}", *(f"{value:.2f}" for value in kept)])
    yield from as_table(rows)
    edges = [sure for pair in columns.sure_edges(edge_cer) for sure in pair]
    yield f"{sum(edges)} of {len(edges)} clip edges agree. Only those get timestamps in training."
    yield f"The worst rows of {table}:"
    for row in islice(read_table(table), _WORST_ROWS):
        yield f"  {row['id']}   text:  {row['text'][:_WIDTH]}"
        yield f"  {' ' * len(row['id'])}   heard: {row['heard'][:_WIDTH]}"
