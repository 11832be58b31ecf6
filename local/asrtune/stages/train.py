"""Stage 3: fine-tune, and write the best model in its stock layout."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from asrtune.config import MACHINE_KEYS, TrainConfig
from asrtune.contents import content_digests
from asrtune.corpus.sounds import list_sounds
from asrtune.experiment import ranks
from asrtune.experiment.definition import VALID_TEXT, Experiment
from asrtune.experiment.phases import discard_phases, write_phases
from asrtune.experiment.stage_cache import StageCache, cache_file
from asrtune.files import file_digest, read_record
from asrtune.jobs.queue import AGAIN
from asrtune.progress import note
from asrtune.stages import stats
from asrtune.training.signals import Stop, Stopped

RESULTS = ("score", "results.json", "RESULTS.md", "report.html")
_OUTPUTS = ("model", VALID_TEXT, "train.json")


def stage_cache(experiment: Experiment) -> StageCache:
    inputs: dict[str, Any] = {
        "data": experiment.data_digests(["train", "valid"]),
        "base model": experiment.source.revision,
        # Only for comparison with a stage record of format 1, which has no more than this.
        "settings": experiment.train.model_dump(exclude=MACHINE_KEYS, exclude_defaults=True),
    }
    if experiment.scorers:
        inputs["scoring models"] = [scorer.revision for scorer in experiment.scorers]
    if len(experiment.train.phases) > 1:
        inputs["order of phases"] = list(experiment.train.phases)
    if files := sorted(experiment.vocabulary.glob("*")):
        inputs["vocabulary"] = list(map(file_digest, files))
    if files := sounds(experiment):
        inputs["sounds to augment with"] = content_digests(files)
    settings = experiment.portable_train.model_copy(
        update=TrainConfig().model_dump(include=MACHINE_KEYS)
    )
    return StageCache(experiment.folder, "train", inputs, _OUTPUTS, settings)


def sounds(experiment: Experiment) -> list[Path]:
    augment = experiment.train.augment
    sources = filter(None, (augment.noise, augment.rooms) if augment else ())
    return [file for source in sources for file in list_sounds(source)]


def begin(experiment: Experiment) -> int:
    stats.stage_cache(experiment).require(2)
    cached = stage_cache(experiment)
    if not cached.is_done():
        experiment.fetch_weights()
    later = ["decode", cache_file("decode"), *RESULTS, cache_file("score"), "export"]
    if not cached.open(stale=["checkpoints", "tensorboard", "engine", *later]):
        return 0
    write_phases(experiment)
    return 1


def work(experiment: Experiment, job: int) -> None:
    stop, before = Stop(), _checkpoints(experiment)
    with suppress(Stopped), stop.listening():
        if experiment.ranks > 1:
            ranks.launch(experiment, stop)
        else:
            from asrtune.experiment.finetune import FineTuning

            FineTuning(experiment, stop).run()
    if all((experiment.folder / name).exists() for name in _OUTPUTS):
        return
    note("Training was asked to stop. It will go on from its latest checkpoint.")
    # Ask to be requeued only after progress, or the queue would repeat the job for ever.
    again = stop.signal != signal.SIGTERM and _checkpoints(experiment) != before
    raise SystemExit(AGAIN if again else 128 + (stop.signal or signal.SIGTERM))


def finish(experiment: Experiment) -> None:
    stage_cache(experiment).close()
    discard_phases(experiment)


def chosen_checkpoints(experiment: Experiment) -> list[Path]:
    """Return the checkpoints whose average is the final model."""
    names = read_record(experiment.folder / "train.json")["chosen_checkpoints"]
    return [experiment.folder / name for name in names]


def _checkpoints(experiment: Experiment) -> set[Path]:
    return set(experiment.folder.glob("checkpoints/**/step-*"))
