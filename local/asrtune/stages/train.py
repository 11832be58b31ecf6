"""Stage 3: fine-tune, and write the best model in its stock layout."""

from typing import Any

from asrtune.config import MACHINE_KEYS
from asrtune.corpus.sounds import list_sounds
from asrtune.files import file_digest, signature
from asrtune.stages import stats
from asrtune.stages.experiment import Experiment
from asrtune.stages.ledger import Ledger

RESULTS = ("score", "results.json", "RESULTS.md")


def ledger(experiment: Experiment) -> Ledger:
    inputs: dict[str, Any] = {
        "data": experiment.data_digests(["train", "valid"]),
        "base model": experiment.source.revision,
        # Without defaults, so that a key which a later release adds changes nothing.
        "settings": experiment.train.model_dump(exclude=MACHINE_KEYS, exclude_defaults=True),
    }
    if experiment.scorers:
        inputs["scoring models"] = [scorer.revision for scorer in experiment.scorers]
    if len(experiment.train.phases) > 1:
        inputs["order of phases"] = list(experiment.train.phases)
    if files := sorted(experiment.vocabulary.glob("*")):
        inputs["vocabulary"] = list(map(file_digest, files))
    if augment := experiment.train.augment:
        for source in filter(None, (augment.noise, augment.rooms)):
            inputs.setdefault("noises and rooms", []).extend(map(signature, list_sounds(source)))
    return Ledger(experiment.folder, "train", inputs, ["model", "train.json"])


def begin(experiment: Experiment) -> int:
    stats.ledger(experiment).require(2)
    book = ledger(experiment)
    if book.is_done():
        return 0
    experiment.fetch_weights()
    book.open(stale=["checkpoints", "tensorboard", "engine", "decode", *RESULTS])
    return 1


def work(experiment: Experiment, job: int) -> None:
    from asrtune.stages.train_job import TrainJob

    TrainJob(experiment).run()


def finish(experiment: Experiment) -> None:
    ledger(experiment).close()
