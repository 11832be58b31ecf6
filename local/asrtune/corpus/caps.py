"""Limit the number of clips in each set, for trial runs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrtune.corpus.rows import Corpus, Rejection, Row
from asrtune.corpus.split import HELD_OUT_SHARE
from asrtune.files import digest


class Caps(NamedTuple):
    train: int | None = None
    eval: int | None = None  # for the validation set and for each test set
    seed: int = 0

    def excess(self, rows: Sequence[Row], splits: Sequence[str]) -> dict[int, str]:
        """Return the reason to drop each row over its set's cap. A seeded random sample stays."""
        members = defaultdict(list)
        for n, split in enumerate(splits if self.train or self.eval else ()):
            members[split].append(n)
        members.pop("", None)
        excess: dict[int, str] = {}
        for split, numbers in members.items():
            kind, cap = ("train", self.train) if split == "train" else ("eval", self.eval)
            if cap and len(numbers) > cap:
                ranks = [digest(f"{self.seed} {rows[n].name}".encode()) for n in numbers]
                over = np.array(numbers)[np.argsort(ranks, kind="stable")[cap:]].tolist()
                excess |= dict.fromkeys(over, f"over --max_{kind}_clips")
        return excess

    def needed(self, split: str) -> int | None:
        """Return how many rows of a split to read, or None for all."""
        if split not in ("", "train"):
            return self.eval
        # Take extra training rows, because the held-out sets may still be drawn from them.
        return self.train and math.ceil(self.train / (1 - 4 * HELD_OUT_SHARE)) + 2

    def thin(self, corpus: Corpus) -> list[Rejection]:
        """Remove and return the rows that are not `needed`, before their audio is decoded."""
        room, rows = self.needed("train"), corpus.rows
        excess = self._replace(train=room).excess(rows, [row.split or "train" for row in rows])
        corpus.rows = [row for n, row in enumerate(rows) if n not in excess]
        return [Rejection(rows[n].file, rows[n].line, reason) for n, reason in excess.items()]
