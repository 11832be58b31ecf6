"""Records which clips a model, or any model that it descends from, was trained on."""

from collections.abc import Iterable
from pathlib import Path

from asrtune.corpus.datadir import content_digest
from asrtune.corpus.kaldi import read_values
from asrtune.experiment.definition import Experiment
from asrtune.files import digest, file_digest, format_version, read_record, write_lines
from asrtune.models.resolving import experiment_of
from asrtune.models.source import TRAINED_ON, ModelSource


def trained_on(source: ModelSource) -> set[str] | None:
    """Return the audio digests of a model's training clips, or None if it has no record."""
    if (path := _record(source)).exists():
        return set(path.read_text(encoding="ascii").split())
    folder = experiment_of(source)
    made = Experiment.named(folder.parents[1], folder.name) if folder else None
    return trained_on_in_format_1(made) if made else None


def has_history(source: ModelSource) -> bool:
    return _record(source).exists() or trained_on(source) is not None


def trained_on_by(experiment: Experiment) -> set[str]:
    """Return the audio digests of the clips that the experiment's model, if any, was trained on."""
    path = experiment.folder / "model" / TRAINED_ON
    return set(path.read_text(encoding="ascii").split()) if path.exists() else set()


def trained_on_by_base(experiment: Experiment) -> set[str]:
    """Return `trained_on` for the base model, or for all candidates of `asrtune evaluate`."""
    return set[str]().union(*(trained_on(source) or () for source in _bases(experiment)))


def history_digest(experiment: Experiment) -> str:
    """Return a digest that changes whenever `trained_on_by_base` does, and is faster to compute."""
    records = {_record(source): source for source in _bases(experiment)}
    states = (
        file_digest(p) if p.exists() else sorted(trained_on(s) or ()) for p, s in records.items()
    )
    return digest(list(filter(None, states)))


def record_training(model: Path, base: ModelSource, digests: Iterable[str]) -> None:
    write_lines(model / TRAINED_ON, sorted({*digests, *(trained_on(base) or ())}))


def sets_in_format_1(experiment: Experiment) -> Path | None:
    """Find a format 1 experiment's training sets in data/, which all experiments then shared."""
    data, stage_cache = experiment.workdir / "data", experiment.folder / ".train.json"
    if not stage_cache.exists() or format_version(stage_cache) > 1:
        return None
    for folder in (data, *sorted(data.glob("previous/*"))):
        if all((folder / name / "text").exists() for name in ("train", "valid")):
            contents = {name: content_digest(folder / name) for name in ("train", "valid")}
            if digest(contents) == read_record(stage_cache)["inputs"]["data"]:
                return folder
    return None


def trained_on_in_format_1(experiment: Experiment) -> set[str] | None:
    if not (folder := sets_in_format_1(experiment)):
        return None
    return {
        *read_values(folder / "train/utt2digest").values(),
        *(trained_on(experiment.source) or ()),
    }


def _record(source: ModelSource) -> Path:
    """Return the path of a model's record. An export uses that of the experiment that it is in."""
    experiment = experiment_of(source)
    return (experiment / "model" if experiment else source.folder) / TRAINED_ON


def _bases(experiment: Experiment) -> tuple[ModelSource, ...]:
    return experiment.candidates or (experiment.source,)
