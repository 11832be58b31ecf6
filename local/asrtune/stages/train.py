"""Stage 3: fine-tune, and write the best model in its stock layout."""

from asrtune.config import MACHINE_KEYS
from asrtune.files import file_digest
from asrtune.stages import stats
from asrtune.stages.experiment import Experiment
from asrtune.stages.ledger import Ledger

RESULTS = ("score", "results.json", "RESULTS.md")


def ledger(experiment: Experiment) -> Ledger:
    inputs: dict[str, object] = {
        "data": experiment.data_digests(["train", "valid"]),
        "base model": experiment.source.revision,
        # Without defaults, so that a key which a later release adds changes nothing.
        "settings": experiment.train.model_dump(exclude=MACHINE_KEYS, exclude_defaults=True),
    }
    if files := sorted(experiment.vocabulary.glob("*")):
        inputs["vocabulary"] = list(map(file_digest, files))
    return Ledger(experiment.folder, "train", inputs, ["model", "train.json"])


def begin(experiment: Experiment) -> int:
    stats.ledger(experiment).require(2)
    book = ledger(experiment)
    if book.is_done():
        return 0
    experiment.fetch_weights()
    book.open(stale=["checkpoints", "tensorboard", "decode", *RESULTS])
    return 1


def work(experiment: Experiment, job: int) -> None:
    from asrtune.stages.train_job import TrainJob

    TrainJob(experiment).run()


def finish(experiment: Experiment) -> None:
    ledger(experiment).close()
