"""Going from stage to stage, until one has jobs for `$cmd`."""

from collections.abc import Sequence
from importlib import import_module

from asrtune.stages import prepare, sets
from asrtune.stages.experiment import Experiment
from asrtune.stages.upgrade import upgrade

Plan = Sequence[Sequence[str]]  # the number and the name of each stage to run

_TITLES = {"fetch": "prepare", "quality": "stats"}  # each shares its number with the next
_PREPARING = {"prepare", "quality", "stats"}


def advance(experiment: Experiment, ended: int, plan: Plan) -> tuple[int, str, int] | None:
    """Finish the stage at the place `ended`, unless that is -1, and pass those that are up to date.

    Returns the place, the name and the number of jobs of the next one that has work.
    """
    names = {name for _, name in plan}
    if ended < 0:
        upgrade(experiment.workdir)
        sets.mend_paths(experiment.data, experiment.workdir)
        if not names & {"fetch", "prepare"}:
            prepare.pass_over(experiment, becomes_last=bool(names & _PREPARING))
    due = None
    for place, (number, name) in list(enumerate(plan))[max(ended, 0) :]:
        stage = import_module(f"asrtune.stages.{name}")
        if place == ended:
            stage.finish(experiment)
            _remember(experiment, names)
            continue
        if not place or plan[place - 1][0] != number:
            print(f"Stage {number}: {_TITLES.get(name, name)}")
        if jobs := stage.begin(experiment):
            due = place, name, jobs
            break
        if name in ("prepare", "stats", "train", "decode"):  # the later ones show their results
            print("  Up to date.")
    # Options that a stage refuses must not displace those that a later run continues with.
    if not due or due[1] not in ("fetch", "prepare", "stats"):
        _remember(experiment, names)
    return due


def _remember(experiment: Experiment, planned: set[str]) -> None:
    if not experiment.candidates and sets.is_prepared(experiment):
        experiment.remember(as_last_prepared=bool(planned & _PREPARING))
