"""What run.sh calls.

configure ROOT [name=value ...]        print what local/stages.sh reads in `open_experiment`
candidates ROOT [name=value ...]       likewise, for `asrtune evaluate`
advance SETTINGS PLACE NUMBER:STAGE...  finish the stage at PLACE, if that is not -1. Write the
                                        place, name and jobs of the next with work to descriptor 3
work SETTINGS STAGE JOB RUN             run a job. Job 0 only checks that the GPUs could run it
"""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from asrtune.errors import exit_on_user_error
from asrtune.jobs.resources import why_no_gpu
from asrtune.models.registry import FAMILIES
from asrtune.stages.experiment import Experiment
from asrtune.stages.lock import RUN_VARIABLE, working_on

_ANSWER_FD = 3
_TITLES = {"fetch": "prepare", "quality": "stats"}  # each shares its number with the next


def main(action: str, path: str, *arguments: str) -> None:
    if action == "configure":
        from asrtune.stages import options

        _describe(options.configure(Path(path), arguments))
    elif action == "candidates":
        from asrtune.stages import candidates

        _describe(candidates.configure(arguments))
    elif action == "advance":
        plan = [word.split(":") for word in arguments[1:]]
        _advance(Experiment.load(Path(path)), int(arguments[0]), plan)
    else:
        _work(Experiment.load(Path(path)), *arguments)


def _work(experiment: Experiment, name: str, job: str, run: str) -> None:
    os.environ[RUN_VARIABLE] = run
    if job == "0":
        from asrtune.decoding.gpu import require_gpus

        require_gpus(experiment.ngpu)
        return
    with working_on(experiment.folder):
        import_module(f"asrtune.stages.{name}").work(experiment, int(job))


def _describe(chosen: Experiment) -> None:
    settings = chosen.write_for_jobs().relative_to(chosen.workdir)
    title = chosen.tag + "".join(f" --set {text}" for text in chosen.options.set)
    fetches = int(chosen.options.recipe is not None)
    folders = [source.folder for source in (chosen.source, *chosen.scorers, *chosen.candidates)]
    print(*(f.extra for f in FAMILIES if f.extra and any(map(f.recognises, folders))))
    print(chosen.ngpu, chosen.options.num_nodes, fetches, len(chosen.scorers))
    why_cpu = "--ngpu is 0" if chosen.options.ngpu == 0 else why_no_gpu()
    print(chosen.tag, settings, chosen.workdir, title, why_cpu, sep="\n")


def _advance(experiment: Experiment, ended: int, plan: Sequence[Sequence[str]]) -> None:
    for place, (number, name) in list(enumerate(plan))[max(ended, 0) :]:
        stage = import_module(f"asrtune.stages.{name}")
        if place == ended:
            stage.finish(experiment)
            _remember(experiment, name)
            continue
        if not place or plan[place - 1][0] != number:
            print(f"Stage {number}: {_TITLES.get(name, name)}")
        jobs = stage.begin(experiment)
        # A corpus that fails stage 1 must not displace the options that a later run continues with.
        if not (name == "prepare" and jobs):
            _remember(experiment, name)
        if jobs:
            os.write(_ANSWER_FD, f"{place} {name} {jobs}".encode())
            return
        if name in ("prepare", "stats", "train", "decode"):  # the later ones show their results
            print("  Up to date.")


def _remember(experiment: Experiment, name: str) -> None:
    if name != "fetch" and not experiment.candidates:
        experiment.remember(as_last_prepared=name in ("prepare", "stats"))


if __name__ == "__main__":
    with exit_on_user_error():
        main(*sys.argv[1:])
