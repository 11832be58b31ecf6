"""Manages exp/TAG/data: an experiment's own sets, which no other experiment ever changes.

Each set keeps the corpus's own texts in `.source`. Its `text` is those with the user's corrections,
without the clips that the base model has been trained on.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asrtune.corpus.corrections import Corrections
from asrtune.corpus.datadir import Utterance, content_digest
from asrtune.corpus.kaldi import read_optional, read_values, write_values
from asrtune.corpus.leaks import find_copies
from asrtune.corpus.rows import is_test
from asrtune.corpus.split import as_digests
from asrtune.errors import UserError
from asrtune.experiment.definition import Experiment, moved
from asrtune.experiment.history import history_digest, trained_on_by_base
from asrtune.experiment.stage_cache import move_to_previous
from asrtune.files import digest, read_record, remove, write_record

RECORD, REJECTED = "prepared.json", "rejected.tsv"
SOURCE = ".source"
SEEN = ".seen"  # maps a held-out clip to the digests of trained-on clips with the same audio
_SAMPLING_KEYS = {"split_seed", "max_train_clips", "max_eval_clips"}
_READING_KEYS = {"data", "train_data", "valid_data", "test_data", "recipe", "fetched", "lang"}
_READING_KEYS |= {"encoding", "audio_column", "text_column", "text_ctc_column", "tier"}


def require(experiment: Experiment) -> list[str]:
    """Check that the sets match the experiment's options, and return the test sets' names."""
    if not is_prepared(experiment):
        raise UserError(f"{experiment.tag} is not prepared with these options. Run with --stage 1.")
    return list(filter(is_test, record_of(experiment)["sets"]))


def test_sets(experiment: Experiment) -> dict[str, list[Utterance]]:
    return {name: experiment.utterances(name) for name in require(experiment)}


def is_prepared(experiment: Experiment) -> bool:
    return bool(record_of(experiment).get("options") == reading_options(experiment))


def lender(experiment: Experiment) -> Experiment | None:
    """Return the experiment last prepared, if its sets are those that this one asks for."""
    last = Experiment.last_prepared(experiment.workdir)
    return last if last and record_of(last).get("options") == reading_options(experiment) else None


def reading_options(experiment: Experiment) -> dict[str, Any]:
    keys = _READING_KEYS | _SAMPLING_KEYS
    return experiment.options.model_dump(mode="json", include=keys, exclude_defaults=True)


def splits_file(experiment: Experiment, owner: Path | None = None) -> Path:
    """Return the file that records each clip's split. Each seed and cap has a file of its own."""
    sampling = digest(experiment.options.model_dump(include=_SAMPLING_KEYS))
    return (owner or experiment.folder) / "splits" / f"{sampling}.npy"


def record_of(experiment: Experiment) -> dict[str, Any]:
    return record_in(experiment.data, experiment.workdir)


def record_in(folder: Path, workdir: Path) -> dict[str, Any]:
    """Return the record of a folder of sets, with the paths that it has in `workdir`."""
    record = read_record(folder / RECORD) if (folder / RECORD).exists() else {}
    if record and record["workdir"] != str(workdir):
        record = moved(record, record["workdir"], str(workdir))
    return record


def update_paths(folder: Path, workdir: Path) -> None:
    """Update the .scp files after a move. Their paths are absolute, for the sake of other tools."""
    if (folder / RECORD).exists() and read_record(folder / RECORD)["workdir"] != str(workdir):
        record = record_in(folder, workdir)
        for table in (table for name in record["sets"] for table in (folder / name).glob("*.scp")):
            places = read_values(table).items()
            in_store = re.compile("^.*(?=/dump/audio/)")
            write_values(table, {k: in_store.sub(lambda _: str(workdir), v) for k, v in places})
        write_record(folder / RECORD, record)


@contextmanager
def replacing(experiment: Experiment, start: Path | None = None) -> Iterator[Path]:
    """Yield a new folder, or a copy of `start`, which then replaces the experiment's sets."""
    remove(folder := experiment.folder / ".data.partial")
    try:
        shutil.copytree(start, folder) if start else folder.mkdir()
        yield folder
        if experiment.data.exists() and _contents(experiment.data) != _contents(folder):
            move_to_previous(experiment.folder, ["data"], "The sets have changed.")
        remove(experiment.data)
        folder.rename(experiment.data)
    finally:
        remove(folder)


def is_current(experiment: Experiment, corrections: Corrections) -> bool:
    record = record_of(experiment)
    made_with = record.get("corrections"), record.get("history")
    return made_with == (corrections.digest, history_digest(experiment))


def generate(experiment: Experiment, folder: Path, corrections: Corrections) -> None:
    """Write each set's `text` from its `.source`, and record the corrections and history used."""
    record, seen, conflicts = read_record(folder / RECORD), {}, list[str]()
    if record.get("history") != history_digest(experiment):
        _find_seen(experiment, folder, record)
    for name in record["sets"]:
        source, digests = (read_values(folder / name / table) for table in (SOURCE, "utt2digest"))
        texts, lines = corrections.apply(source, digests, is_corpus=bool(record["corpus"]))
        barred = {} if experiment.candidates else read_optional(folder / name / SEEN)
        kept = {key: text for key, text in texts.items() if key not in barred}
        if texts and not kept:
            raise UserError(
                f"{experiment.source.label} has been trained on every clip of the {name} set, so "
                "they cannot judge it. Give other clips, or start from another --model."
            )
        write_values(folder / name / "text", kept)
        seen[name], conflicts = len(texts) - len(kept), conflicts + lines
    corrections.save()
    made_with = {"corrections": corrections.digest, "history": history_digest(experiment)}
    write_record(folder / RECORD, record | made_with | {"seen": seen, "conflicts": conflicts})


def keeps_its_split(experiment: Experiment, record: dict[str, Any]) -> bool:
    """Return whether to keep a format 1 split, which ignored history, so as not to retrain."""
    return bool(record.get("format_1_base") == experiment.source.revision)


def _find_seen(experiment: Experiment, folder: Path, record: dict[str, Any]) -> None:
    trained = trained_on_by_base(experiment)
    for name in (name for name in record["sets"] if name != "train"):
        remove(folder / name / SEEN)
        if not trained or (name == "valid" and keeps_its_split(experiment, record)):
            continue
        digests = read_values(folder / name / "utt2digest")
        copies = {digest: [digest] for digest in digests.values() if digest in trained}
        wanted = as_digests(digests.values())
        for held, other in find_copies(experiment.dump / "audio", wanted, as_digests(trained)):
            copies.setdefault(f"{held:016x}", []).append(f"{other:016x}")
        found = {key: " ".join(sorted(copies[d])) for key, d in digests.items() if d in copies}
        write_values(folder / name / SEEN, found)


def _contents(folder: Path) -> dict[str, str]:
    return {path.parent.name: content_digest(path.parent) for path in folder.glob("*/text")}
