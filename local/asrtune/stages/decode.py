"""Stage 4: the base and the tuned model transcribe every test set, and the audio of the checks."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from asrtune.experiment import check_sets, sets
from asrtune.experiment.decode_jobs import (
    COMPARED,
    JobCount,
    Task,
    base_hypotheses_file,
    hypotheses_file,
    job_count,
    load,
    load_fast,
    system_names,
)
from asrtune.experiment.definition import Experiment
from asrtune.experiment.stage_cache import StageCache, cache_file
from asrtune.files import read_record
from asrtune.stages import train


def stage_cache(experiment: Experiment) -> StageCache:
    names = sets.require(experiment)
    train.stage_cache(experiment).require(3)
    inputs = {
        "test data": experiment.data_digests(names),
        "model": read_record(experiment.folder / "train.json"),
        "decoding settings": [experiment.decode.search, experiment.decode.checks],
    }
    settings = experiment.decode.model_copy(update={"batch_seconds": None})
    return StageCache(experiment.folder, "decode", inputs, ["decode"], settings)


def begin(experiment: Experiment) -> int:
    is_due = stage_cache(experiment).open(stale=[*train.RESULTS, cache_file("score")])
    is_whole = not is_due and (check_sets.is_written(experiment) or not experiment.decode.checks)
    if is_whole and all(task.text.exists() for _, task in _tasks(experiment)):
        return 0
    experiment.fetch_weights()
    if experiment.decode.checks:
        check_sets.write(experiment)
    tasks = list(_tasks(experiment))
    for _, task in tasks:
        task.restore()
    clips = sum(len(task.clips) for system, task in tasks if system == "tuned")
    return _jobs(experiment).settle(
        lambda: job_count(experiment, experiment.folder / "model", clips)
    )


def work(experiment: Experiment, job: int) -> None:
    due = ((system, task) for system, task in _tasks(experiment) if task.is_due(job))
    for is_base, tasks in groupby(due, lambda pair: pair[0] == "base"):
        folder = experiment.source.folder if is_base else experiment.folder / "model"
        _decode_with(folder, experiment, tasks, job)


def finish(experiment: Experiment) -> None:
    for _, task in _tasks(experiment):
        task.gather(_jobs(experiment).read())
    _jobs(experiment).forget()
    stage_cache(experiment).close()


def _decode_with(
    folder: Path, experiment: Experiment, tasks: Iterator[tuple[str, Task]], job: int
) -> None:
    runtime = load(experiment, experiment.family, folder, experiment.train.model_conf)
    fast, jobs = cache(partial(load_fast, experiment, folder)), _jobs(experiment).read()
    for system, task in tasks:
        if system == "tuned_short":
            task.decode(lambda clips, meter: runtime(clips, "short", meter, fast()), job, jobs)
        else:
            task.decode(lambda clips, meter: runtime(clips, "full", meter), job, jobs)


def _tasks(experiment: Experiment) -> Iterator[tuple[str, Task]]:
    """Yield each with its system. The base model's come first."""
    tests, checks = sets.test_sets(experiment), check_sets.sets(experiment)
    for system in system_names(experiment):
        for name, clips in (tests | (checks if system in COMPARED else {})).items():
            kept = (
                base_hypotheses_file(experiment, clips, experiment.decode)
                if system == "base"
                else None
            )
            yield (
                system,
                Task(f"{system}, {name}", clips, hypotheses_file(experiment, system, name), kept),
            )


def _jobs(experiment: Experiment) -> JobCount:
    return JobCount(experiment.folder / "decode")
