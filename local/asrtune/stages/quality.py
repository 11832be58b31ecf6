"""The optional first part of stage 2: scoring models transcribe the training clips."""

from collections.abc import Sequence

from asrtune.corpus.datadir import Utterance
from asrtune.experiment import sets
from asrtune.experiment.decode_jobs import Task, end_jobs, plan_jobs, run_job
from asrtune.experiment.definition import Experiment
from asrtune.models.registry import family_of
from asrtune.models.window import Padding


def begin(experiment: Experiment) -> int:
    sets.require(experiment)
    return plan_jobs(experiment, tasks(experiment, experiment.utterances("train")))


def work(experiment: Experiment, job: int) -> None:
    run_job(experiment, tasks(experiment, experiment.utterances("train")), job)


def finish(experiment: Experiment) -> None:
    end_jobs(experiment)


def tasks(experiment: Experiment, clips: Sequence[Utterance] = ()) -> list[Task]:
    """Return a task for each scoring model. They decode greedily, in the cheapest safe window."""
    found = []
    for source in experiment.scorers:
        family = family_of(source)
        conf = family.default_conf(source.folder, experiment.lang)
        model = experiment.with_model(source, conf, experiment.decode.greedy())
        padding: Padding = "abridged" if family.fixed_window else "full"
        found.append(
            Task(f"scoring with {source.label}", model, clips, padding, is_for_scores=True)
        )
    return found
