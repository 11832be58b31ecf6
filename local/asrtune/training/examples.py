"""The table of training examples, and the sampling of each epoch from it."""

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
    tokens: int  # the label positions that it needs
    context: Context = Context()  # its `gap` is the time to the next example
    sure: Edges = SURE
    weight: float = 1.0  # how many times an epoch includes it


class Shapes(NamedTuple):
    """The columns that the sampler needs, each indexed by example number."""

    seconds: Sequence[float]
    tokens: Sequence[int]
    pause: Sequence[float]  # seconds of non-speech after the clip
    gap: Sequence[float]  # seconds to the next clip of its recording, or NaN
    sure_start: Sequence[bool]
    lang: Sequence[int]


class Examples(Rebuilt):
    """Examples in an Arrow table. A file is memory-mapped, so ranks and workers share one copy."""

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
        """Return an example, without its speaker and digest, which training does not use."""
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
        """The set of characters in the transcripts."""
        return set().union(*("".join(chunk.to_pylist()) for chunk in self._table["text"].chunks))

    @cached_property
    def shapes(self) -> Shapes:
        """The sampler's columns, as memory views, whose items are plain, fast Python numbers."""
        codes = self._table["lang"].dictionary_encode().combine_chunks().indices
        columns = [*(self._table[name] for name in Shapes._fields[:-1]), codes]
        return Shapes._make(np.asarray(column).data for column in columns)

    @cached_property
    def linked(self) -> NDArray[np.bool_]:
        """A mask of the clips that have a neighbour in their recording, and all audio between."""
        leads = ~np.isnan(self.shapes.gap)
        return np.asarray(leads | np.roll(leads, 1))

    def draw_epoch(self, rng: np.random.Generator) -> Numbers:
        """Draw an epoch's example numbers by weight. Runs of neighbouring clips stay together."""
        weights, apart = np.asarray(self._table["weight"]), np.roll(np.isnan(self.shapes.gap), 1)
        apart[rng.integers(_STRETCH_CLIPS) :: _STRETCH_CLIPS] = True
        order = np.argsort(rng.random(len(self) + 1)[np.cumsum(apart)], kind="stable")
        groups = ((weight, order[weights[order] == weight]) for weight in np.unique(weights))
        drawn = [np.resize(group, _draw_count(weight, len(group))) for weight, group in groups]
        # Interleave the groups of equal weight, so that every part of the epoch gets its share.
        places = [np.arange(len(part)) // _STRETCH_CLIPS / len(part) for part in drawn]
        return np.concatenate(drawn)[np.argsort(np.concatenate(places), kind="stable")]


def epoch_size(weights: Sequence[float]) -> int:
    groups = zip(*np.unique(weights, return_counts=True), strict=True)
    return sum(_draw_count(weight, clips) for weight, clips in groups)


def _draw_count(weight: float, clips: int) -> int:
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
