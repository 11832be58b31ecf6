"""Stage 4: the base and the tuned model transcribe every test set, and the audio of the checks."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from asrtune.files import read_record
from asrtune.stages import probing, sets, train
from asrtune.stages.base_cache import base_transcripts
from asrtune.stages.experiment import Experiment
from asrtune.stages.ledger import Ledger, ledger_name
from asrtune.stages.sharing import job_count, load, load_fast
from asrtune.stages.transcribing import JobCount, Task

COMPARED = ("base", "tuned")


def systems(experiment: Experiment) -> list[str]:
    return [*COMPARED, *(["tuned_short"] if experiment.family.fixed_window else [])]


def hypotheses(experiment: Experiment, system: str, name: str) -> Path:
    if name in (probing.NON_SPEECH, probing.LONG):
        return probing.folder(experiment) / system / name / "text"
    return experiment.folder / "decode" / system / name / "text"


def ledger(experiment: Experiment) -> Ledger:
    names = sets.require(experiment)
    train.ledger(experiment).require(3)
    inputs = {
        "test data": experiment.data_digests(names),
        "model": read_record(experiment.folder / "train.json"),
        "decoding settings": [experiment.decode.search, experiment.decode.checks],
    }
    settings = experiment.decode.model_copy(update={"batch_seconds": None})
    return Ledger(experiment.folder, "decode", inputs, ["decode"], settings)


def begin(experiment: Experiment) -> int:
    is_due = ledger(experiment).open(stale=[*train.RESULTS, ledger_name("score")])
    is_whole = not is_due and (probing.is_written(experiment) or not experiment.decode.checks)
    if is_whole and all(task.text.exists() for _, task in _tasks(experiment)):
        return 0
    experiment.fetch_weights()
    if experiment.decode.checks:
        probing.write(experiment)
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
    ledger(experiment).close()


def _decode_with(
    folder: Path, experiment: Experiment, tasks: Iterator[tuple[str, Task]], job: int
) -> None:
    transcriber = load(experiment, experiment.family, folder, experiment.train.model_conf)
    fast, jobs = cache(partial(load_fast, experiment, folder)), _jobs(experiment).read()
    for system, task in tasks:
        if system == "tuned_short":
            task.decode(lambda clips, meter: transcriber(clips, "short", meter, fast()), job, jobs)
        else:
            task.decode(lambda clips, meter: transcriber(clips, "full", meter), job, jobs)


def _tasks(experiment: Experiment) -> Iterator[tuple[str, Task]]:
    """Yield each with its system. The base model's come first."""
    tests, probes = sets.test_sets(experiment), probing.sets(experiment)
    for system in systems(experiment):
        for name, clips in (tests | (probes if system in COMPARED else {})).items():
            kept = (
                base_transcripts(experiment, clips, experiment.decode) if system == "base" else None
            )
            yield (
                system,
                Task(f"{system}, {name}", clips, hypotheses(experiment, system, name), kept),
            )


def _jobs(experiment: Experiment) -> JobCount:
    return JobCount(experiment.folder / "decode")
