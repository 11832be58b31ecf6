"""The first part of stage 1 in a recipe: run its local/data.sh, which writes a corpus."""

from asrtune.experiment import recipe_corpus
from asrtune.experiment.definition import Experiment


def begin(experiment: Experiment) -> int:
    return int(not recipe_corpus.is_fetched(experiment))


def work(experiment: Experiment, job: int) -> None:
    recipe_corpus.fetch(experiment)


def finish(experiment: Experiment) -> None:
    """There is nothing to gather."""
