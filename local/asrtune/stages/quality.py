"""The start of stage 2, on request: scoring models transcribe the training clips."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from asrtune.decoding.batching import share_of
from asrtune.experiment import sets
from asrtune.experiment.decode_jobs import job_count, load
from asrtune.experiment.definition import Experiment
from asrtune.files import digest, read_record, remove, write_record
from asrtune.models.registry import family_of
from asrtune.models.source import ModelSource
from asrtune.quality.decode_cache import DecodeCache

_METHOD = 1  # of decoding; a change gets a new number


class Scorer(NamedTuple):
    source: ModelSource
    model_conf: dict[str, Any]
    key: str  # changes with anything but the audio that its transcripts depend on
    decode_cache: DecodeCache


def scorers(experiment: Experiment) -> list[Scorer]:
    found = []
    for source in experiment.scorers:
        conf = family_of(source).default_conf(source.folder, experiment.lang)
        key = digest([_METHOD, source.revision, conf])
        found.append(Scorer(source, conf, key, DecodeCache(experiment.dump / "quality" / key)))
    return found


def begin(experiment: Experiment) -> int:
    sets.require(experiment)
    clips, counts = experiment.utterances("train"), []
    for source, conf, _, decode_cache in scorers(experiment):
        if missing := decode_cache.missing(clips):
            source.fetch_weights(family_of(source).extra_weights(conf))
            counts.append(job_count(experiment, source.folder, len(missing)))
    if counts:
        write_record(_plan(experiment), {"jobs": min(counts)})
    return min(counts, default=0)


def work(experiment: Experiment, job: int) -> None:
    mine = share_of(experiment.utterances("train"), job - 1, read_record(_plan(experiment))["jobs"])
    for source, conf, _, decode_cache in scorers(experiment):
        if missing := decode_cache.missing(mine):
            runtime = load(experiment, family_of(source), source.folder, conf)
            runtime = replace(runtime, config=experiment.decode.greedy(), identify=True)
            decode_cache.add(missing, runtime, f"scoring with {Path(source.name).name}")
            del runtime  # before the next is loaded


def finish(experiment: Experiment) -> None:
    remove(_plan(experiment))


def _plan(experiment: Experiment) -> Path:
    return experiment.folder / ".quality.json"
