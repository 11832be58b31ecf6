"""Which clips a model, or any model that it descends from, was trained on."""

from collections.abc import Iterable
from pathlib import Path

from asrtune.files import write_lines
from asrtune.models.about import TRAINED_ON
from asrtune.models.resolving import experiment_of
from asrtune.models.source import ModelSource


def trained_on(source: ModelSource) -> set[str] | None:
    """Return the digests of their audio, or None for a model with no record.

    An export has no record of its own, but finds that of its experiment while it lies there.
    """
    experiment = experiment_of(source)
    path = (experiment / "model" if experiment else source.folder) / TRAINED_ON
    return set(path.read_text(encoding="ascii").split()) if path.exists() else None


def record_training(model: Path, base: ModelSource, digests: Iterable[str]) -> None:
    write_lines(model / TRAINED_ON, sorted({*digests, *(trained_on(base) or ())}))
