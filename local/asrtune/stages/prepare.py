"""Stage 1: the user's corpus becomes Kaldi folders in data/, with its audio in dump/."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from asrtune.corpus.assemble import Assembly, stop_if_many_unusable
from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.datadir import Utterance, write_datadir
from asrtune.corpus.kaldi import read_optional, read_values, write_values
from asrtune.corpus.overlap import counted, shared_with_training
from asrtune.corpus.rows import is_test, write_rejections
from asrtune.corpus.store import AudioStore, Located
from asrtune.errors import UserError
from asrtune.files import read_record, remove, write_lines, write_record
from asrtune.progress import count_kinds, spell_duration
from asrtune.scoring.report import describe_overlap
from asrtune.stages.experiment import Experiment, moved
from asrtune.stages.ledger import make_way
from asrtune.stages.reading import Reading, read

_RECORD = "prepared.json"
_REJECTED, _AUDIO_NOTES = "rejected.tsv", "audio.txt"
_SAMPLING_KEYS = {"split_seed", "max_train_clips", "max_eval_clips"}
_READING_KEYS = {"data", "train_data", "valid_data", "test_data", "recipe", "lang"}
_READING_KEYS |= {"encoding", "audio_column", "text_column", "text_ctc_column", "tier"}
_READING_KEYS |= _SAMPLING_KEYS
_REASONS_SHOWN = 4


def begin(experiment: Experiment) -> int:
    reading, old = read(experiment), _record(experiment)
    corpus = reading.corpus
    usable = len(corpus.rows) + len(corpus.left_out)
    stop_if_many_unusable(corpus.rejections, usable, experiment.logs / _REJECTED)
    if old.get("corpus") == reading.digest and _is_whole(experiment, old):
        write_record(experiment.data / _RECORD, old | {"options": _options(experiment)})
        return 0
    _check_room(experiment, reading)
    for line in corpus.notes:
        print(f"  {line}")
    jobs = _store(experiment).plan(reading.clips, reading.keys, experiment.nj)
    write_record(_plans(experiment) / "corpus.json", {"corpus": reading.digest})
    return jobs


def work(experiment: Experiment, job: int) -> None:
    _store(experiment).fill(job)


def finish(experiment: Experiment) -> None:
    _tell_of_audio(_store(experiment).notes(), experiment.logs / _AUDIO_NOTES)
    sets, rejections = _write(experiment)
    remove(_plans(experiment))
    for name, (clips, seconds) in sets.items():
        print(f"  {name}: {clips} clips, {spell_duration(seconds)}")
    where = f", listed in {experiment.data / _REJECTED}" if rejections else ""
    print(f"  rejected: {sum(rejections.values())} rows{where}")
    for reason, count in list(rejections.items())[:_REASONS_SHOWN]:
        print(f"    {count}: {reason}")
    if experiment.candidates:
        return
    for name, shared in shared_with_training(experiment.data, require(experiment)).items():
        for line in describe_overlap(name, sets[name][0], counted(shared)):
            print(f"  {line}")


def require(experiment: Experiment) -> list[str]:
    """Check that data/ is this experiment's, and return the names of its test sets."""
    record = _record(experiment)
    if record.get("options") != _options(experiment):
        state = "holds another corpus" if record.get("options") else "is not prepared"
        raise UserError(f"{experiment.data} {state}. Run with --stage 1.")
    return list(filter(is_test, record["sets"]))


def test_sets(experiment: Experiment) -> dict[str, list[Utterance]]:
    return {name: experiment.utterances(name) for name in require(experiment)}


def _tell_of_audio(notes: list[tuple[str, str]], listing: Path) -> None:
    """Show one file for each kind of remark, and list all if there are more."""
    lines = [f"{file!r}: {remark}" for file, remark in notes]
    kinds = {remark.partition(":")[0]: line for (_, remark), line in zip(notes, lines, strict=True)}
    for line in (shown := list(kinds.values())[:_REASONS_SHOWN]):
        print(f"  {line}")
    if len(lines) > len(shown):
        write_lines(listing, lines)
        print(f"  All {len(lines)} such remarks on the audio are in {listing}")


def _write(experiment: Experiment) -> tuple[dict[str, tuple[int, float]], dict[str, int]]:
    """data/ is touched only here, once nothing can be wrong with the corpus any more."""
    reading, store, old = read(experiment), _store(experiment), _record(experiment)
    if reading.digest != read_record(_plans(experiment) / "corpus.json")["corpus"]:
        raise UserError("The corpus changed while stage 1 was reading it. Run again.")
    stored, failures, count = store.locate(reading.keys), store.failures(), len(reading.corpus.rows)
    audio, more = stored.part(slice(count)), _more_tables(reading, stored.part(slice(count, None)))
    unstored = (audio.ark < 0).nonzero()[0].tolist()
    reasons = {n: failures.get(int(reading.keys[n]), "gone from dump/audio") for n in unstored}
    assembly = Assembly(reading.corpus, audio)
    assembly.drop_unusable(reasons, experiment.logs / _REJECTED)
    sampling = experiment.options.model_dump(include=_SAMPLING_KEYS)
    earlier = _earlier_splits(experiment, old) if old.get("sampling") == sampling else {}
    if not experiment.candidates:
        assembly.complete(reading.given, earlier, reading.caps)
    del earlier

    sets, rejections = assembly.sets(), sorted(assembly.rejections + reading.corpus.left_out)
    names = [*old["sets"], _REJECTED] if old else []
    make_way(experiment.data, names, "The corpus is prepared anew.")
    arks = [stored.arks[n].name for n in sorted(set(stored.ark.tolist()) - {-1})]
    record = {
        "workdir": str(experiment.workdir),
        "sets": list(sets),
        "arks": arks,
        "sampling": sampling,
    }
    # The folders are claimed first, so that an interrupted run's are not taken for the user's.
    write_record(experiment.data / _RECORD, record | {"corpus": None, "options": None})
    for name in sets:
        write_datadir(experiment.data / name, assembly.lines(name, more))
    write_rejections(experiment.data / _REJECTED, rejections)
    done = {"corpus": reading.digest, "options": _options(experiment)}
    write_record(experiment.data / _RECORD, record | done)
    return sets, count_kinds(rejection.reason for rejection in rejections)


def _more_tables(reading: Reading, pauses: Located) -> Callable[[int], dict[str, str]]:
    places = {row: n for n, row in enumerate(reading.pauses) if pauses.entries[n]["samples"]}

    def tables(row: int) -> dict[str, str]:
        source = reading.corpus.rows[row].source
        values = {"utt2corpus": reading.names[source]} if reading.names else {}
        if (n := places.get(row)) is not None:
            seconds = int(pauses.entries[n]["samples"]) / SAMPLE_RATE
            values |= {"pause.scp": pauses.place(n), "utt2pause": str(seconds)}
        return values

    return tables


def _earlier_splits(experiment: Experiment, old: dict[str, Any]) -> dict[int, str]:
    """By audio digest. After an interrupted run, a set may only be among those set aside."""
    splits: dict[int, str] = {}
    for name in old["sets"]:
        aside = (experiment.data / "previous").glob(f"*/{name}")
        copies = [*sorted(aside, key=lambda path: path.stat().st_ctime_ns), experiment.data / name]
        for folder in [folder for folder in copies if folder.exists()][-1:]:
            digests = read_optional(folder / "utt2digest").values()
            splits |= dict.fromkeys(
                (int(d, 16) for d in digests), "test" if is_test(name) else name
            )
    return splits


def _is_whole(experiment: Experiment, record: dict[str, Any]) -> bool:
    texts = [experiment.data / name / "text" for name in record["sets"]]
    arks = [experiment.dump / "audio" / name for name in record["arks"]]
    return all(path.exists() for path in texts + arks)


def _check_room(experiment: Experiment, reading: Reading) -> None:
    """A data/ folder of the user's own, or one that is being read, is never written over."""
    ours, rows = _record(experiment).get("sets", []), reading.corpus.rows
    inputs = {file.resolve().parent for file in {row.file for row in rows}}
    names = {"train", "valid", "test", *ours, *(row.split or "train" for row in rows)}
    for path in (experiment.data / name for name in (*sorted(names), _REJECTED)):
        is_ours = path.name in ours or (ours and path.name == _REJECTED)
        if path.exists() and (not is_ours or path.resolve() in inputs):
            raise UserError(f"Stage 1 would write over {path}. Choose another --workdir.")


def _record(experiment: Experiment) -> dict[str, Any]:
    """wav.scp has absolute paths, for other tools' sake. They are mended here after a move."""
    path = experiment.data / _RECORD
    if not path.exists():
        return {}
    record = read_record(path)
    old, new = record["workdir"], str(experiment.workdir)
    if old != new:
        for name in record["sets"]:
            for table in (experiment.data / name).glob("*.scp"):
                write_values(table, moved(read_values(table), old, new))
        record = moved(record, old, new)
        write_record(path, record)
    return record


def _options(experiment: Experiment) -> dict[str, Any]:
    return experiment.options.model_dump(mode="json", include=_READING_KEYS, exclude_defaults=True)


def _plans(experiment: Experiment) -> Path:
    return experiment.folder / ".prepare"


def _store(experiment: Experiment) -> AudioStore:
    return AudioStore(experiment.dump / "audio", _plans(experiment))
