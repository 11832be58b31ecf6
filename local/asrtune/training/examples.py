"""The clips of a run, and which of them an epoch hears."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrtune.corpus.context import Context
from asrtune.corpus.datadir import Utterance
from asrtune.models.window import SURE, Edges

_STRETCH_CLIPS = 32


class Example(NamedTuple):
    utterance: Utterance
    tokens: int  # the room that its labels need
    context: Context = Context()  # whose gap leads to the next example
    sure: Edges = SURE
    weight: float = 1.0  # how many times an epoch hears it


def epoch_size(weights: Sequence[float]) -> int:
    return sum(
        _heard(*group) for group in zip(*np.unique(weights, return_counts=True), strict=True)
    )


def are_linked(examples: Sequence[Example]) -> NDArray[np.bool_]:
    """Which have a neighbour in their recording, with all the audio between them."""
    leads = np.array([example.context.gap is not None for example in examples])
    return np.asarray(leads | np.roll(leads, 1))


def draw_epoch(examples: Sequence[Example], rng: np.random.Generator) -> list[int]:
    """Each example as often as its weight says. Neighbours in a recording stay in stretches."""
    weights = np.array([example.weight for example in examples])
    apart = np.roll([example.context.gap is None for example in examples], 1)
    apart[rng.integers(_STRETCH_CLIPS) :: _STRETCH_CLIPS] = True
    order = np.argsort(rng.random(len(examples) + 1)[np.cumsum(apart)], kind="stable")
    groups = ((weight, order[weights[order] == weight]) for weight in np.unique(weights))
    return [n for w, group in groups for n in np.resize(group, _heard(w, len(group))).tolist()]


def _heard(weight: float, clips: int) -> int:
    return max(round(weight * clips), 1)
