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
from asrtune.corpus.text import column_key
from asrtune.errors import UserError
from asrtune.models.window import SURE, Edges
from asrtune.progress import some_of
from asrtune.quality.table import SCORES, numbers_of, read_table

Column = NDArray[np.float64]  # with NaN where a clip has no value


class Columns:
    def __init__(self, clips: Sequence[Utterance], folder: Path, scores: Path | None) -> None:
        """`folder` is the clips' own in data/, and `scores` is their quality.tsv."""
        self.clips, self._folder, self._scores = clips, folder, scores

    def __getitem__(self, name: str) -> Column:
        if (column := self.known.get(column_key(name))) is not None:
            return column
        remedy = f"There are: {some_of(sorted(self.known), 30)}."
        if name in SCORES:
            remedy = "Name a model that gives it, as in --set quality.models=openai/whisper-small"
        raise UserError(f"filter: no training clip has a number for {name}. {remedy}")

    @cached_property
    def known(self) -> dict[str, Column]:
        """A score outranks a column of the same name in the corpus."""
        places = {clip.id: n for n, clip in enumerate(self.clips)}
        columns = defaultdict[str, Column](lambda: np.full(len(places), np.nan))
        for key, cells in read_optional(self._folder / "utt2numbers").items():
            for name, _, value in (cell.partition("=") for cell in cells.split() if key in places):
                columns[name][places[key]] = float(value)
        for row in read_table(self._scores) if self._scores else ():
            for name, number in numbers_of(row).items() if row["id"] in places else ():
                columns[name][places[row["id"]]] = number
        return {**columns, "seconds": np.array([clip.seconds for clip in self.clips])}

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
