"""Stage 1: the user's corpus becomes Kaldi folders in data/, with its audio in dump/."""

import re
from pathlib import Path
from typing import Any

from asrtune.corpus.assemble import Prepared, assemble, stop_if_many_unusable
from asrtune.corpus.datadir import Utterance, write_datadir
from asrtune.corpus.kaldi import read_values, write_values
from asrtune.corpus.rows import Corpus, ReadOptions, write_rejections
from asrtune.corpus.sources import read_corpus
from asrtune.corpus.store import AudioStore
from asrtune.errors import UserError
from asrtune.files import digest, read_record, write_record
from asrtune.progress import spell_duration
from asrtune.stages import fetch
from asrtune.stages.experiment import Experiment, moved
from asrtune.stages.ledger import set_aside

_RECORD = "prepared.json"
_REJECTED = "rejected.tsv"
_READING_KEYS = {"data", "train_data", "valid_data", "test_data", "recipe", "lang"}
_READING_KEYS |= {"encoding", "audio_column", "text_column"}


def begin(experiment: Experiment) -> int:
    corpus, store = _read(experiment)
    stop_if_many_unusable(corpus.rejections, len(corpus.rows), experiment.logs / _REJECTED)
    old = _record(experiment)
    whole = old and all((experiment.data / name / "text").exists() for name in old["sets"])
    if whole and old["corpus"] == _digest(experiment, corpus, store) and store.is_whole():
        write_record(experiment.data / _RECORD, old | {"options": _options(experiment)})
        return 0
    _check_room(experiment, corpus)
    write_record(_pending(experiment), {"store": store.folder.name})
    return store.plan((row.clip for row in corpus.rows), experiment.nj)


def work(experiment: Experiment, job: int) -> None:
    _pending_store(experiment).write_shard(job)


def finish(experiment: Experiment) -> None:
    """data/ is touched only here, once nothing can be wrong with the corpus any more."""
    corpus, store = _read(experiment)
    if store.folder != _pending_store(experiment).folder:
        raise UserError("The corpus changed while stage 1 was reading it. Run again.")
    try:
        prepared = assemble(corpus, store.contents(), experiment.lang, experiment.logs / _REJECTED)
    except UserError:
        store.forget_failures()
        raise
    old_sets = _record(experiment).get("sets", [])
    names = [*old_sets, _REJECTED] if old_sets else []
    set_aside(experiment.data, names, "The corpus is prepared anew.")
    record = {"workdir": str(experiment.workdir), "sets": sorted(prepared.splits)}
    # The folders are claimed first, so that an interrupted run's are not taken for the user's.
    write_record(experiment.data / _RECORD, record | {"corpus": None, "options": None})
    for name, utterances in prepared.splits.items():
        write_datadir(experiment.data / name, utterances)
    write_rejections(experiment.data / _REJECTED, prepared.rejections)
    done = {"corpus": _digest(experiment, corpus, store), "options": _options(experiment)}
    write_record(experiment.data / _RECORD, record | done)
    _report(experiment, prepared)


def require(experiment: Experiment) -> list[str]:
    """Check that data/ is this experiment's, and return the names of its test sets."""
    record = _record(experiment)
    if record.get("options") != _options(experiment):
        state = "holds another corpus" if record.get("options") else "is not prepared"
        raise UserError(f"{experiment.data} {state}. Run with --stage 1.")
    return [name for name in record["sets"] if name not in ("train", "valid")]


def test_sets(experiment: Experiment) -> dict[str, list[Utterance]]:
    return {name: experiment.utterances(name) for name in require(experiment)}


def _read(experiment: Experiment) -> tuple[Corpus, AudioStore]:
    o = experiment.options
    whole = fetch.corpus_folder(experiment) if o.recipe else o.data
    given = [(whole, None), (o.train_data, "train"), (o.valid_data, "valid")]
    given += zip(o.test_data, _test_names(o.test_data), strict=True)
    options = ReadOptions(o.cwd, o.encoding, o.audio_column, o.text_column)
    corpus = read_corpus([(path, split) for path, split in given if path], options)
    return corpus, AudioStore.for_clips(experiment.dump / "audio", (r.clip for r in corpus.rows))


def _test_names(paths: tuple[Path, ...]) -> list[str]:
    """One set is `test`. Several are named for their files, or else for their folders."""
    if len(paths) == 1:
        return ["test"]
    for words in ([path.stem for path in paths], [path.parent.name for path in paths]):
        names = [re.sub(r"[^\w.-]+", "_", word) for word in words]
        names = [name if name.startswith("test") else f"test_{name}" for name in names]
        if len({name.lower() for name in names}) == len(names):
            return names
    raise UserError("Two --test_data have the same name. Rename one.")


def _check_room(experiment: Experiment, corpus: Corpus) -> None:
    """A data/ folder of the user's own, or one that is being read, is never written over."""
    ours = _record(experiment).get("sets", [])
    inputs = {row.file.resolve().parent for row in corpus.rows}
    names = {"train", "valid", "test", *ours, *(row.split or "train" for row in corpus.rows)}
    for name in sorted(names):
        folder = experiment.data / name
        if folder.exists() and (name not in ours or folder.resolve() in inputs):
            raise UserError(f"Stage 1 would write over {folder}. Choose another --workdir.")


def _report(experiment: Experiment, prepared: Prepared) -> None:
    for name in sorted(prepared.splits, key=lambda name: (name != "train", name != "valid", name)):
        clips = prepared.splits[name]
        print(f"  {name}: {len(clips)} clips, {spell_duration(sum(u.seconds for u in clips))}")
    where = f", listed in {experiment.data / _REJECTED}" if prepared.rejections else ""
    print(f"  rejected: {len(prepared.rejections)} rows{where}")
    for line in prepared.overlaps:
        print(f"  {line}")


def _record(experiment: Experiment) -> dict[str, Any]:
    """wav.scp has absolute paths, for other tools' sake. They are mended here after a move."""
    path = experiment.data / _RECORD
    if not path.exists():
        return {}
    record = read_record(path)
    old, new = record["workdir"], str(experiment.workdir)
    if old != new:
        for table in (experiment.data / name / "wav.scp" for name in record["sets"]):
            if table.exists():
                write_values(table, moved(read_values(table), old, new))
        record = moved(record, old, new)
        write_record(path, record)
    return record


def _options(experiment: Experiment) -> dict[str, Any]:
    return experiment.options.model_dump(mode="json", include=_READING_KEYS, exclude_defaults=True)


def _digest(experiment: Experiment, corpus: Corpus, store: AudioStore) -> str:
    rows = [(r.name, r.clip, r.text, r.speaker, r.split) for r in corpus.rows]
    return digest([rows, corpus.rejections, store.folder.name, experiment.lang])


def _pending(experiment: Experiment) -> Path:
    return experiment.folder / ".prepare.json"


def _pending_store(experiment: Experiment) -> AudioStore:
    return AudioStore(experiment.dump / "audio" / read_record(_pending(experiment))["store"])
