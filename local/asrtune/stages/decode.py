"""Stage 4: the base and the tuned model transcribe every test set."""

from pathlib import Path

import psutil

from asrtune.corpus.kaldi import read_values, write_values
from asrtune.files import read_record, remove, write_lines, write_record
from asrtune.models.window import Fit
from asrtune.progress import note, some_of
from asrtune.stages import prepare, train
from asrtune.stages.base_cache import base_transcripts
from asrtune.stages.experiment import Experiment
from asrtune.stages.ledger import Ledger

_MIN_CLIPS_PER_JOB = 32
_JOB_BYTES, _JOB_BYTES_PER_WEIGHT_BYTE = 1.5e9, 2


def systems(experiment: Experiment) -> list[str]:
    return ["base", "tuned", *(["tuned_short"] if experiment.family.fixed_window else [])]


def hypotheses(experiment: Experiment, system: str, name: str) -> Path:
    return experiment.folder / "decode" / system / name / "text"


def ledger(experiment: Experiment) -> Ledger:
    names = prepare.require(experiment)
    train.ledger(experiment).require(3)
    inputs = {
        "test data": experiment.data_digests(names),
        "model": read_record(experiment.folder / "train.json"),
        "decoding settings": experiment.decode.search,
    }
    return Ledger(experiment.folder, "decode", inputs, ["decode"])


def begin(experiment: Experiment) -> int:
    book, sets = ledger(experiment), prepare.test_sets(experiment)
    texts = [
        hypotheses(experiment, system, name) for system in systems(experiment) for name in sets
    ]
    if book.is_done() and all(path.exists() for path in texts):
        return 0
    experiment.fetch_weights()
    book.open(stale=train.RESULTS)
    for name, clips in sets.items():
        if (cached := base_transcripts(experiment, clips, experiment.decode)).exists():
            write_values(hypotheses(experiment, "base", name), read_values(cached))
    if not _plan(experiment).exists():
        write_record(
            _plan(experiment), {"jobs": _job_count(experiment, sum(map(len, sets.values())))}
        )
    return int(read_record(_plan(experiment))["jobs"])


def work(experiment: Experiment, job: int) -> None:
    from asrtune.decoding.device import start_accelerator
    from asrtune.decoding.transcriber import Transcriber

    accelerator = start_accelerator(experiment.ngpu > 0, experiment.train.precision)
    jobs, family = read_record(_plan(experiment))["jobs"], experiment.family

    def decode_with(folder: Path, chosen: list[str]) -> None:
        transcriber = None
        for name, clips in prepare.test_sets(experiment).items():
            mine = sorted(clips, key=lambda u: u.seconds)[job - 1 :: jobs]
            for system in chosen:
                text = hypotheses(experiment, system, name)
                if text.exists() or _shard(text, job).exists():
                    continue
                if transcriber is None:
                    model = family.load_recogniser(folder, experiment.train.model_conf)
                    transcriber = Transcriber(
                        model.to(accelerator.device), accelerator, experiment.decode
                    )
                fit: Fit = "short" if system == "tuned_short" else "full"
                found = transcriber(mine, fit, f"{system}, {name}")
                if looped := [key for key in found if found[key].looped]:
                    note(f"{system}, {name}: decoded again after a loop: {some_of(looped)}")
                clips_found = {key: [text, words] for key, (text, _, words) in found.items()}
                write_record(_shard(text, job), {"clips": clips_found})

    decode_with(experiment.source.folder, systems(experiment)[:1])
    decode_with(experiment.folder / "model", systems(experiment)[1:])


def finish(experiment: Experiment) -> None:
    jobs = read_record(_plan(experiment))["jobs"]
    for name, clips in prepare.test_sets(experiment).items():
        for system in systems(experiment):
            text = hypotheses(experiment, system, name)
            shards = [_shard(text, job) for job in range(1, jobs + 1)]
            if not text.exists():
                texts = _merge(shards, text.with_name("ctm"))
                if system == "base":
                    write_values(base_transcripts(experiment, clips, experiment.decode), texts)
                write_values(text, texts)
            for shard in shards:
                remove(shard)
    remove(_plan(experiment))
    ledger(experiment).close()


def _merge(shards: list[Path], ctm: Path) -> dict[str, str]:
    """Returns the texts, and writes their word times if the family gives any."""
    found = dict(sorted(item for shard in shards for item in read_record(shard)["clips"].items()))
    timed = [(key, *word) for key, (_, words) in found.items() for word in words]
    if timed:
        write_lines(ctm, (f"{key} 1 {a:.2f} {b - a:.2f} {word}" for key, word, a, b in timed))
    return {key: text for key, (text, _) in found.items()}


def _job_count(experiment: Experiment, clips: int) -> int:
    """One job fills a GPU. On a CPU, several of one thread beat one of many, if memory allows."""
    if experiment.ngpu:
        return 1
    weights = sum(file.stat().st_size for file in (experiment.folder / "model").iterdir())
    fitting = psutil.virtual_memory().available // (
        _JOB_BYTES + _JOB_BYTES_PER_WEIGHT_BYTE * weights
    )
    return max(1, min(experiment.nj, clips // _MIN_CLIPS_PER_JOB, int(fitting)))


def _plan(experiment: Experiment) -> Path:
    return experiment.folder / "decode/jobs.json"


def _shard(text: Path, job: int) -> Path:
    return text.with_suffix(f".{job}")
