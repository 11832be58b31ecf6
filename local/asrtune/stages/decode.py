"""Stage 4: the base and the tuned model transcribe every test set, and the audio of the checks."""

from pathlib import Path

from asrtune.decoding.pipeline import CUE_SECONDS
from asrtune.experiment import check_sets, sets
from asrtune.experiment.decode_jobs import (
    COMPARED,
    Task,
    end_jobs,
    hypotheses_file,
    plan_jobs,
    run_job,
    system_names,
)
from asrtune.experiment.definition import Experiment
from asrtune.experiment.stage_cache import StageCache, cache_file
from asrtune.files import read_record
from asrtune.models.metadata import ModelMetadata
from asrtune.models.source import ModelSource
from asrtune.models.window import Padding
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
    if is_whole and all(map(Path.exists, _tasks(experiment))):
        return 0
    if experiment.decode.checks:
        check_sets.write(experiment)
    if not (jobs := plan_jobs(experiment, _tasks(experiment).values())):
        finish(experiment)
    return jobs


def work(experiment: Experiment, job: int) -> None:
    run_job(experiment, _tasks(experiment).values(), job)


def finish(experiment: Experiment) -> None:
    for text, task in _tasks(experiment).items():
        task.write(text)
    end_jobs(experiment)
    stage_cache(experiment).close()


def _tasks(experiment: Experiment) -> dict[Path, Task]:
    """Return the decoding tasks, keyed by the file of their hypotheses, the base model's first."""
    tests, checks = sets.test_sets(experiment), check_sets.sets(experiment)
    source, tasks = ModelSource.resolve(str(experiment.folder / "model")), {}
    tuned = experiment.with_model(source, experiment.train.model_conf, experiment.decode)
    # Long recordings are checked in the windows that `asrtune transcribe` will give them.
    ships_short = ModelMetadata.read(source.folder).short_window_seconds >= CUE_SECONDS
    for system in system_names(experiment):
        for name, clips in (tests | (checks if system in COMPARED else {})).items():
            is_shipped = (system, name) == ("tuned", check_sets.LONG) and ships_short
            padding: Padding = "short" if system == "tuned_short" or is_shipped else "full"
            task = Task(
                f"{system}, {name}", experiment if system == "base" else tuned, clips, padding
            )
            tasks[hypotheses_file(experiment, system, name)] = task
    return tasks
