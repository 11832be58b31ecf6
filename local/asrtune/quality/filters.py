"""The numbers that are known of each training clip, and bounds on them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asrtune.config import Filter
from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import read_optional
from asrtune.corpus.numbers import parse_column
from asrtune.errors import UserError
from asrtune.models.window import SURE, Edges
from asrtune.progress import some_of
from asrtune.quality.table import SCORES, numbers_of, read_table
from asrtune.text import column_key

Column = NDArray[np.float64]  # with NaN where a clip has no value


class Columns:
    def __init__(self, clips: Sequence[Utterance], folder: Path, scores: Path | None) -> None:
        """`folder` is the clips' own in data/, and `scores` is their quality.tsv."""
        self.clips, self._folder, self._scores = clips, folder, scores

    def __getitem__(self, name: str) -> Column:
        """A score outranks a column of the same name in the corpus."""
        if (key := column_key(name)) in self.measured:
            return self.measured[key]
        if cells := self._typed.get(key):
            values, column = parse_column(name, set(cells.values())), self._empty()
            column[list(cells)] = [values[cell] for cell in cells.values()]
            return column
        remedy = f"There are: {some_of(sorted({*self.measured, *self._typed}), 30)}."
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
        """How many clips have no value, for each bounded column in which some have none."""
        counts = {name: int(np.isnan(self[name]).sum()) for name in bounds.min | bounds.max}
        return {name: count for name, count in counts.items() if count}

    def failing(self, bounds: Filter) -> dict[int, str]:
        """Why each clip that is out of bounds is so. A clip that has no value passes."""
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
        """Without scores, all are taken on trust."""
        if most_errors is None:
            return [SURE] * len(self.clips)
        heads, tails = ((self[name] <= most_errors).tolist() for name in ("head_cer", "tail_cer"))
        return list(zip(heads, tails, strict=True))

    @cached_property
    def _typed(self) -> dict[str, dict[int, str]]:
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
