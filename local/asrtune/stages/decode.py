"""Stage 4: the base and the tuned model transcribe every test set, and the audio of the checks."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import write_values
from asrtune.decoding.batching import share_of
from asrtune.files import read_record, remove, write_lines, write_record
from asrtune.models.transcript import Transcript, read_transcripts, write_transcripts
from asrtune.progress import Meter, note, some_of
from asrtune.stages import prepare, probing, train
from asrtune.stages.base_cache import base_transcripts
from asrtune.stages.experiment import Experiment
from asrtune.stages.ledger import Ledger
from asrtune.stages.sharing import job_count, load, load_fast

COMPARED = ("base", "tuned")


class _Task(NamedTuple):
    system: str
    name: str
    clips: list[Utterance]
    text: Path


def systems(experiment: Experiment) -> list[str]:
    return [*COMPARED, *(["tuned_short"] if experiment.family.fixed_window else [])]


def hypotheses(experiment: Experiment, system: str, name: str) -> Path:
    if name in (probing.NON_SPEECH, probing.LONG):
        return probing.folder(experiment) / system / name / "text"
    return experiment.folder / "decode" / system / name / "text"


def details(text: Path) -> Path:
    """Beside the hypotheses: their times, and which of them looped."""
    return text.with_name("transcripts.json")


def ledger(experiment: Experiment) -> Ledger:
    names = prepare.require(experiment)
    train.ledger(experiment).require(3)
    inputs = {
        "test data": experiment.data_digests(names),
        "model": read_record(experiment.folder / "train.json"),
        "decoding settings": [experiment.decode.search, experiment.decode.checks],
    }
    return Ledger(experiment.folder, "decode", inputs, ["decode"])


def begin(experiment: Experiment) -> int:
    book = ledger(experiment)
    is_whole = book.is_done() and (probing.is_written(experiment) or not experiment.decode.checks)
    if is_whole and all(task.text.exists() for task in _tasks(experiment)):
        return 0
    experiment.fetch_weights()
    book.open(stale=train.RESULTS)
    if experiment.decode.checks:
        probing.write(experiment)
    tasks = list(_tasks(experiment))
    for task in (task for task in tasks if task.system == "base"):
        if (cached := base_transcripts(experiment, task.clips, experiment.decode)).exists():
            _write(task.text, read_transcripts(cached))
    if not _plan(experiment).exists():
        clips = sum(len(task.clips) for task in tasks if task.system == "tuned")
        jobs = job_count(experiment, experiment.folder / "model", clips)
        write_record(_plan(experiment), {"jobs": jobs})
    return int(read_record(_plan(experiment))["jobs"])


def work(experiment: Experiment, job: int) -> None:
    jobs = read_record(_plan(experiment))["jobs"]
    due = (t for t in _tasks(experiment) if not (t.text.exists() or _shard(t.text, job).exists()))
    for is_base, tasks in groupby(due, lambda task: task.system == "base"):
        folder = experiment.source.folder if is_base else experiment.folder / "model"
        transcriber = load(experiment, experiment.family, folder, experiment.train.model_conf)
        fast = None
        for system, name, clips, text in tasks:
            mine = share_of(clips, job - 1, jobs)
            meter = Meter(f"{system}, {name}", len(mine))
            if system == "tuned_short":
                fast = fast or load_fast(experiment, folder)
                found = transcriber(mine, "short", meter, fast)
            else:
                found = transcriber(mine, "full", meter)
            if looped := [key for key in found if found[key].looped]:
                note(f"{system}, {name}: decoded again after a loop: {some_of(looped)}")
            write_transcripts(_shard(text, job), found)
        del transcriber  # before the next is loaded


def finish(experiment: Experiment) -> None:
    jobs = read_record(_plan(experiment))["jobs"]
    for system, _, clips, text in _tasks(experiment):
        shards = [_shard(text, job) for job in range(1, jobs + 1)]
        if not text.exists():
            found = dict(sorted(item for s in shards for item in read_transcripts(s).items()))
            if system == "base":
                write_transcripts(base_transcripts(experiment, clips, experiment.decode), found)
            _write(text, found)
        for shard in shards:
            remove(shard)
    remove(_plan(experiment))
    ledger(experiment).close()


def _tasks(experiment: Experiment) -> Iterator[_Task]:
    """The base model's come first."""
    tests, probes = prepare.test_sets(experiment), probing.sets(experiment)
    for system in systems(experiment):
        for name, clips in (tests | (probes if system in COMPARED else {})).items():
            yield _Task(system, name, clips, hypotheses(experiment, system, name))


def _write(text: Path, found: Mapping[str, Transcript]) -> None:
    """`text` comes last, and so stands for the rest."""
    write_transcripts(details(text), found)
    if timed := [(key, *word) for key, transcript in found.items() for word in transcript.words]:
        lines = (f"{key} 1 {a:.2f} {b - a:.2f} {word}" for key, word, a, b in timed)
        write_lines(text.with_name("ctm"), lines)
    write_values(text, {key: transcript.text for key, transcript in found.items()})


def _plan(experiment: Experiment) -> Path:
    return experiment.folder / "decode/jobs.json"


def _shard(text: Path, job: int) -> Path:
    return text.with_suffix(f".{job}")
