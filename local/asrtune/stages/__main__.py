"""What run.sh calls.

configure ROOT [name=value ...]   print what local/stages.sh reads in `open_experiment`
begin SETTINGS STAGE              write the number of jobs to descriptor 3
work SETTINGS STAGE JOB RUN
finish SETTINGS STAGE
"""

import os
import sys
from importlib import import_module
from pathlib import Path

from asrtune.errors import exit_on_user_error
from asrtune.models import family_of
from asrtune.stages.experiment import Experiment
from asrtune.stages.lock import RUN_VARIABLE, working_on

_JOB_COUNT_FD = 3


def main(action: str, path: str, *arguments: str) -> None:
    if action == "configure":
        from asrtune.stages.options import configure

        chosen = configure(Path(path), arguments)
        settings = chosen.write_for_jobs().relative_to(chosen.workdir)
        title = chosen.tag + "".join(f" --set {text}" for text in chosen.options.set)
        fetches = int(chosen.options.recipe is not None)
        families = map(family_of, [chosen.source, *chosen.scorers])
        print(*sorted({family.extra for family in families if family.extra}))
        print(chosen.ngpu, chosen.options.num_nodes, fetches, len(chosen.scorers))
        print(chosen.tag, settings, chosen.workdir, title, sep="\n")
        return
    experiment = Experiment.load(Path(path))
    name = arguments[0]
    stage = import_module(f"asrtune.stages.{name}")
    if action == "work":
        os.environ[RUN_VARIABLE] = arguments[2]
        with working_on(experiment.folder):
            stage.work(experiment, int(arguments[1]))
        return
    jobs = 0
    if action == "begin":
        jobs = stage.begin(experiment)
        if not jobs and name not in ("fetch", "quality", "score", "export"):
            print("  Up to date.")
        os.write(_JOB_COUNT_FD, b"%d" % jobs)
    else:
        stage.finish(experiment)
    # A corpus that fails stage 1 must not displace the options that a later run continues with.
    if name != "fetch" and not (name == "prepare" and jobs):
        experiment.remember(as_last_prepared=name in ("prepare", "stats"))


if __name__ == "__main__":
    with exit_on_user_error():
        main(*sys.argv[1:])
