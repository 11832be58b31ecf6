"""The start of stage 2, on request: scoring models transcribe the training clips."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from asrtune.decoding.batching import share_of
from asrtune.files import digest, read_record, remove, write_record
from asrtune.models.registry import family_of
from asrtune.models.source import ModelSource
from asrtune.quality.hearing import Hearing
from asrtune.stages import sets
from asrtune.stages.experiment import Experiment
from asrtune.stages.sharing import job_count, load

_METHOD = 1  # of decoding; a change gets a new number


class Scorer(NamedTuple):
    source: ModelSource
    model_conf: dict[str, Any]
    key: str  # changes with anything but the audio that its transcripts depend on
    hearing: Hearing


def scorers(experiment: Experiment) -> list[Scorer]:
    found = []
    for source in experiment.scorers:
        conf = family_of(source).default_conf(source.folder, experiment.lang)
        key = digest([_METHOD, source.revision, conf])
        found.append(Scorer(source, conf, key, Hearing(experiment.dump / "quality" / key)))
    return found


def begin(experiment: Experiment) -> int:
    sets.require(experiment)
    clips, counts = experiment.utterances("train"), []
    for source, conf, _, hearing in scorers(experiment):
        if missing := hearing.missing(clips):
            source.fetch_weights(family_of(source).extra_weights(conf))
            counts.append(job_count(experiment, source.folder, len(missing)))
    if counts:
        write_record(_plan(experiment), {"jobs": min(counts)})
    return min(counts, default=0)


def work(experiment: Experiment, job: int) -> None:
    mine = share_of(experiment.utterances("train"), job - 1, read_record(_plan(experiment))["jobs"])
    for source, conf, _, hearing in scorers(experiment):
        if missing := hearing.missing(mine):
            transcriber = load(experiment, family_of(source), source.folder, conf)
            transcriber = replace(transcriber, config=experiment.decode.greedy(), identify=True)
            hearing.add(missing, transcriber, f"scoring with {Path(source.name).name}")
            del transcriber  # before the next is loaded


def finish(experiment: Experiment) -> None:
    remove(_plan(experiment))


def _plan(experiment: Experiment) -> Path:
    return experiment.folder / ".quality.json"
