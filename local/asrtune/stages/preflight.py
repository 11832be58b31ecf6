"""Checks a command before it changes anything, so that a refused command leaves no files."""

import importlib
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from asrtune.config import OWN_ENGINE
from asrtune.corpus.source import HUB
from asrtune.errors import UserError
from asrtune.experiment import sets, upgrade
from asrtune.experiment.definition import MODELS, Experiment
from asrtune.files import remove
from asrtune.models.registry import FAMILIES

_NAMING_WEIGHTS = {"lora": {"targets"}, "freeze": True, "freeze_layers": True}
_STARTUP_FILES = re.compile(r"settings-\w+\.json|job\.sh|\.run|(\.jobs)?\.lock")
_CHOOSING_CLIPS = {"filter", "weights", "phases"}


def check(experiment: Experiment, stage: int) -> None:
    """Check a run that starts at `stage`. Slow checks run only for settings that have changed."""
    earlier = (
        None if experiment.candidates else Experiment.named(experiment.workdir, experiment.tag)
    )

    def is_new(keys: Any) -> bool:
        def chosen(some: Experiment) -> dict[str, object]:
            return some.train.model_dump(include=keys, exclude_defaults=True)

        is_same = earlier and (chosen(earlier), earlier.source) == (
            chosen(experiment),
            experiment.source,
        )
        return any(chosen(experiment).values()) and not is_same

    _check_corpus(experiment, stage)
    if is_new({"augment"}):
        _check_sounds(experiment)
    if is_new(_NAMING_WEIGHTS):
        _check_weights(experiment)
    if experiment.train.engine != OWN_ENGINE and is_new({"engine_conf"}):
        experiment.family.check_engine_conf(experiment.train.engine_conf)
    if is_new(_CHOOSING_CLIPS) and sets.is_prepared(experiment):
        _check_clips(experiment, stage)


def install_extras(experiment: Experiment, root: Path) -> None:
    """Install a model family's libraries, in a clone, when a run first needs them."""
    sources = experiment.source, *experiment.scorers, *experiment.candidates
    for family in FAMILIES:
        if family.extra and any(family.recognises(source.folder) for source in sources):
            if code := subprocess.call(
                [root / "local/setup.sh", family.extra], stdout=subprocess.DEVNULL
            ):
                raise SystemExit(code)
            importlib.invalidate_caches()


@contextmanager
def unpacking_undone_if_refused(pairs: Sequence[str]) -> Iterator[None]:
    """On a refusal, remove the zips unpacked and adapters merged to check the settings."""
    typed = [pair.removeprefix("workdir=") for pair in pairs if pair.startswith("workdir=")]
    folder = Path(*typed[-1:]).resolve() / MODELS
    before, absent = set(folder.glob("*")), [p for p in (folder, *folder.parents) if not p.exists()]
    try:
        yield
    except UserError:
        for path in set(folder.glob("[!.]*")) - before:
            remove(path)
        _remove_if_empty(absent)
        raise


@contextmanager
def folder_removed_if_refused(experiment: Experiment) -> Iterator[None]:
    """Remove the folder of a new experiment that is refused before its first job."""
    try:
        yield
    except UserError:
        files = (path for path in experiment.folder.rglob("*") if not path.is_dir())
        if all(_STARTUP_FILES.fullmatch(file.name) for file in files):
            remove(experiment.folder)
            _remove_if_empty([experiment.folder.parent])
        raise


def _remove_if_empty(folders: Sequence[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _check_corpus(experiment: Experiment, stage: int) -> None:
    o = experiment.options
    if stage == 1:
        for source in (*o.data, *o.train_data, *o.valid_data, *o.test_data):
            if not (source.location.startswith(HUB) or os.path.exists(source.location)):
                raise UserError(
                    f"{source.location} does not exist. A data set on the hub is written {HUB}NAME."
                )
    elif not (upgrade.is_due(experiment.workdir) or sets.lender(experiment)):
        sets.require(experiment)


def _check_sounds(experiment: Experiment) -> None:
    from asrtune.corpus.sounds import check_sounds
    from asrtune.stages.train import sounds

    check_sounds(sounds(experiment))


def _check_weights(experiment: Experiment) -> None:
    from asrtune.training.weights import make_trainable

    experiment.fetch_weights()
    model = experiment.family.load_model(experiment.source.folder, experiment.train.model_conf)
    make_trainable(model, experiment.train)


def _check_clips(experiment: Experiment, stage: int) -> None:
    """Check the columns and corpora that filters and weights name against the prepared sets."""
    from asrtune.experiment import reading
    from asrtune.experiment.phases import PhasePlanner
    from asrtune.stages import stats

    if not stats.stage_cache(experiment).is_done():
        return
    try:
        PhasePlanner(experiment).phases  # noqa: B018
    except UserError:
        if stage > 1 or reading.read(experiment).digest == sets.record_of(experiment)["corpus"]:
            raise
