"""The commands that run.sh calls to configure an experiment and run its stages.

configure ROOT STAGE [name=value ...]   print what local/stages.sh reads in `open_experiment`
candidates ROOT STAGE [name=value ...]  likewise, for `asrtune evaluate`
advance SETTINGS PLACE NUMBER:STAGE...  finish the stage at PLACE, if that is not -1. Write the
                                        place, name and jobs of the next with work to descriptor 3
work SETTINGS STAGE JOB RUN             run a job. Job 0 only checks that the GPUs could run it
"""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from asrtune.errors import exit_on_user_error
from asrtune.experiment import sets
from asrtune.experiment.definition import Experiment
from asrtune.experiment.lock import RUN_VARIABLE, working_on
from asrtune.experiment.upgrade import upgrade
from asrtune.jobs.resources import why_no_gpu
from asrtune.stages import prepare

Plan = Sequence[Sequence[str]]  # the number and the name of each stage to run

_TITLES = {"fetch": "prepare", "quality": "stats"}  # each shares its number with the next
_PREPARING = {"prepare", "quality", "stats"}
_ANSWER_FD = 3


def advance(experiment: Experiment, ended: int, plan: Plan) -> tuple[int, str, int] | None:
    """Finish the stage at index `ended` of `plan` (-1 for none), and skip up-to-date stages.

    Return the index, name and job count of the next stage that has work, or None.
    """
    names = {name for _, name in plan}
    if ended < 0:
        upgrade(experiment.workdir)
        sets.update_paths(experiment.data, experiment.workdir)
        if not names & {"fetch", "prepare"}:
            prepare.skip(experiment, becomes_last=bool(names & _PREPARING))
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
    # Do not save options that a stage may yet refuse: a later run would continue with them.
    if not due or due[1] not in ("fetch", "prepare", "stats"):
        _remember(experiment, names)
    return due


def _remember(experiment: Experiment, planned: set[str]) -> None:
    if not experiment.candidates and sets.is_prepared(experiment):
        experiment.remember(as_last_prepared=bool(planned & _PREPARING))


def main(action: str, path: str, *arguments: str) -> None:
    if action == "work":
        _work(Experiment.load(Path(path)), *arguments)
    elif action == "advance":
        _advance(Experiment.load(Path(path)), int(arguments[0]), arguments[1:])
    else:
        _configure(action, Path(path), int(arguments[0]), arguments[1:])


def _configure(action: str, root: Path, stage: int, pairs: Sequence[str]) -> None:
    from asrtune.experiment import options
    from asrtune.stages import preflight

    with preflight.unpacking_undone_if_refused(pairs):
        if action == "candidates":
            from asrtune.experiment import candidates

            chosen = candidates.configure(pairs)
        else:
            chosen = options.configure(root, pairs, stage)
        preflight.install_extras(chosen, root)
        preflight.check(chosen, stage)
    settings = chosen.write_for_jobs().relative_to(chosen.workdir)
    fetches = int(chosen.options.recipe is not None)
    print(chosen.ngpu, chosen.options.num_nodes, fetches, len(chosen.scorers))
    why_cpu = "--ngpu is 0" if chosen.options.ngpu == 0 else why_no_gpu()
    print(chosen.tag, settings, chosen.workdir, why_cpu, sep="\n")
    print(f"Experiment {chosen.tag}, in {chosen.workdir}")
    if not chosen.candidates and (inherited := options.inherited(chosen, pairs)):
        print(f"Also in force, from the recipe or an earlier run: {inherited}")


def _advance(experiment: Experiment, ended: int, plan: Sequence[str]) -> None:
    from asrtune.stages.preflight import folder_removed_if_refused

    with folder_removed_if_refused(experiment):
        due = advance(experiment, ended, [word.split(":") for word in plan])
    os.write(_ANSWER_FD, " ".join(map(str, due or ())).encode())


def _work(experiment: Experiment, name: str, job: str, run: str) -> None:
    os.environ[RUN_VARIABLE] = run
    if job == "0":
        from asrtune.decoding.gpu import require_gpus
        from asrtune.stages.preflight import folder_removed_if_refused

        with folder_removed_if_refused(experiment):
            require_gpus(experiment.ngpu)
        return
    with working_on(experiment.folder):
        import_module(f"asrtune.stages.{name}").work(experiment, int(job))


if __name__ == "__main__":
    gc.set_threshold(100_000)  # by default, collecting takes a fifth of the time to import torch
    with exit_on_user_error():
        main(*sys.argv[1:])
