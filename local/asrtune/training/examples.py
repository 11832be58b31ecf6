"""The clips of a run, and which of them an epoch hears."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from asrtune.corpus.datadir import Utterance
from asrtune.corpus.pauses import Context
from asrtune.files import atomically
from asrtune.models.window import SURE, Edges
from asrtune.pickling import Rebuilt

_STRETCH_CLIPS = 32
_BATCH_ROWS = 1 << 16
_TEXTS = ("id", "text", "audio", "lang", "text_ctc", "previous", "pause_audio")
_NUMBERS = {"seconds": "f8", "tokens": "i4", "pause": "f8", "gap": "f8", "weight": "f8"}
_SCHEMA = pa.schema(
    dict.fromkeys(_TEXTS, "string") | _NUMBERS | dict.fromkeys(("sure_start", "sure_end"), "bool")
)

Numbers = NDArray[np.int64]


class Example(NamedTuple):
    utterance: Utterance
    tokens: int  # the room that its labels need
    context: Context = Context()  # whose gap leads to the next example
    sure: Edges = SURE
    weight: float = 1.0  # how many times an epoch hears it


class Shapes(NamedTuple):
    """All that planning needs of the examples, by their number."""

    seconds: Sequence[float]
    tokens: Sequence[int]
    pause: Sequence[float]  # seconds
    gap: Sequence[float]  # NaN where there is none
    sure_start: Sequence[bool]
    lang: Sequence[int]


class Examples(Rebuilt):
    """Held in columns. From a file they are mapped, so ranks and workers share one copy."""

    def __init__(self, source: pa.Table | Path) -> None:
        if isinstance(source, Path):
            source = pa.ipc.open_file(pa.memory_map(str(source))).read_all()
        self._table = source

    @classmethod
    def of(cls, examples: Iterable[Example]) -> "Examples":
        return cls(pa.Table.from_batches(_batches(examples), _SCHEMA))

    @classmethod
    def open(cls, path: Path) -> "Examples":
        return cls(path)

    @staticmethod
    def write(path: Path, examples: Iterable[Example]) -> None:
        with atomically(path) as partial, pa.ipc.new_file(str(partial), _SCHEMA) as file:
            for batch in _batches(examples):
                file.write_batch(batch)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, number: int) -> Example:
        """Without the speaker and the digest, which training has no use for."""
        cells = (column[number].as_py() for column in self._table.columns)
        key, text, audio, lang, ctc, previous, pause_audio, *numbers = cells
        seconds, tokens, pause_seconds, gap, weight, *sure = numbers
        u = Utterance(key, text, audio, "", seconds, lang, "", ctc)
        pause = replace(u, text="", audio=pause_audio, seconds=pause_seconds)
        context = Context(
            previous, pause if pause_seconds else None, None if math.isnan(gap) else gap
        )
        return Example(u, tokens, context, (sure[0], sure[1]), weight)

    @cached_property
    def languages(self) -> list[str]:
        return sorted(self._table["lang"].unique().to_pylist())

    @cached_property
    def characters(self) -> set[str]:
        """All that the transcripts use."""
        return set().union(*("".join(chunk.to_pylist()) for chunk in self._table["text"].chunks))

    @cached_property
    def shapes(self) -> Shapes:
        """Memory views, whose items are Python's own numbers and so quick to work with."""
        codes = self._table["lang"].dictionary_encode().combine_chunks().indices
        columns = [*(self._table[name] for name in Shapes._fields[:-1]), codes]
        return Shapes._make(np.asarray(column).data for column in columns)

    @cached_property
    def linked(self) -> NDArray[np.bool_]:
        """Which have a neighbour in their recording, with all the audio between them."""
        leads = ~np.isnan(self.shapes.gap)
        return np.asarray(leads | np.roll(leads, 1))

    def draw_epoch(self, rng: np.random.Generator) -> Numbers:
        """Each as often as its weight says. Neighbours in a recording stay in stretches."""
        weights, apart = np.asarray(self._table["weight"]), np.roll(np.isnan(self.shapes.gap), 1)
        apart[rng.integers(_STRETCH_CLIPS) :: _STRETCH_CLIPS] = True
        order = np.argsort(rng.random(len(self) + 1)[np.cumsum(apart)], kind="stable")
        groups = ((weight, order[weights[order] == weight]) for weight in np.unique(weights))
        drawn = [np.resize(group, _encoded(weight, len(group))) for weight, group in groups]
        # Every part of the epoch gets its share of each group.
        places = [np.arange(len(part)) // _STRETCH_CLIPS / len(part) for part in drawn]
        return np.concatenate(drawn)[np.argsort(np.concatenate(places), kind="stable")]


def epoch_size(weights: Sequence[float]) -> int:
    groups = zip(*np.unique(weights, return_counts=True), strict=True)
    return sum(_encoded(weight, clips) for weight, clips in groups)


def _encoded(weight: float, clips: int) -> int:
    return max(round(weight * clips), 1)


def _batches(examples: Iterable[Example]) -> Iterator[pa.RecordBatch]:
    rows = map(_row, examples)
    while some := list(islice(rows, _BATCH_ROWS)):
        yield pa.record_batch(list(zip(*some, strict=True)), _SCHEMA)


def _row(example: Example) -> tuple[Any, ...]:
    u, tokens, (previous, pause, gap), sure, weight = example
    texts = u.id, u.text, u.audio, u.lang, u.text_ctc, previous, pause.audio if pause else ""
    times = pause.seconds if pause else 0.0, math.nan if gap is None else gap
    return *texts, u.seconds, tokens, *times, weight, *sure
