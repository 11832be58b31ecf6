"""Manages data/: a copy of the sets last prepared, for the user to read, edit and use elsewhere."""

import filecmp
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asrtune.corpus.corrections import Correction, Corrections
from asrtune.corpus.kaldi import read_entries, read_values
from asrtune.errors import UserError
from asrtune.experiment import sets
from asrtune.experiment.definition import Experiment
from asrtune.experiment.stage_cache import move_to_previous
from asrtune.files import atomically, digest, file_digest, locked, remove, write_record
from asrtune.text import clean

WRITTEN = ".written"  # a copy of a set's last known `text`, to detect the user's edits


@contextmanager
def corrections_in(workdir: Path) -> Iterator[Corrections]:
    """Lock data/ against other runs, and yield the corrections, with any edits made since."""
    data = workdir / "data"
    with locked(workdir / "exp/.data.lock"):
        sets.update_paths(data, workdir)
        corrections = Corrections(data / "corrections.json")
        edited = list(filter(_is_edited, _set_folders(workdir)))
        for correction in [correction for folder in edited for correction in _edits(folder)]:
            corrections.add(correction)
        corrections.save()
        for folder in edited:
            with atomically(folder / WRITTEN) as partial:
                shutil.copyfile(folder / "text", partial)
        yield corrections


def shows(experiment: Experiment) -> bool:
    return bool(
        sets.record_in(experiment.workdir / "data", experiment.workdir).get("tag") == experiment.tag
    )


def publish(experiment: Experiment) -> None:
    """Make data/ a copy of the experiment's sets. Call it within `corrections_in`."""
    data, own = experiment.workdir / "data", sets.record_of(experiment)
    old = sets.record_in(data, experiment.workdir)
    names = [*own["sets"], sets.REJECTED]
    state = digest({key: own[key] for key in own.keys() - {"workdir", "options"}})
    record = {"workdir": own["workdir"], "tag": experiment.tag, "sets": own["sets"]}
    if old.get("state") == state and all((data / name / "text").exists() for name in own["sets"]):
        if old["tag"] != experiment.tag:
            write_record(data / sets.RECORD, old | record)
        return
    check_room(experiment, names)
    folders, tables = _set_folders(experiment.workdir), old.get("tables", {})
    if changed := [
        f.name for f in folders if f.exists() and _tables(f) not in tables.get(f.name, [])
    ]:
        move_to_previous(data, changed, "data/ may hold files of your own.")
    new = {name: [_tables(experiment.data / name)] for name in own["sets"]}
    # Record the folders first, so that those of an interrupted run are not taken for the user's.
    claimed = {name: tables.get(name, []) + new.get(name, []) for name in [*tables, *new]}
    write_record(data / sets.RECORD, record | {"sets": list(claimed), "tables": claimed})
    for path in (*folders, data / sets.REJECTED):
        remove(path)
    for name in own["sets"]:
        with atomically(data / name) as partial:
            shutil.copytree(experiment.data / name, partial)
            shutil.copyfile(partial / "text", partial / WRITTEN)
    shutil.copyfile(experiment.data / sets.REJECTED, data / sets.REJECTED)
    write_record(data / sets.RECORD, record | {"tables": new, "state": state})


def check_room(
    experiment: Experiment, names: list[str], inputs: frozenset[Path] = frozenset()
) -> None:
    """Raise an error if stage 1 would overwrite the user's files in data/, or one of `inputs`."""
    data = experiment.workdir / "data"
    ours = sets.record_in(data, experiment.workdir).get("sets", [])
    for path in (data / name for name in (*names, *ours)):
        is_ours = path.name in ours or (ours and path.name == sets.REJECTED)
        if path.exists() and (not is_ours or path.resolve() in inputs):
            raise UserError(f"Stage 1 would write over {path}. Choose another --workdir.")


def _set_folders(workdir: Path) -> list[Path]:
    names = sets.record_in(workdir / "data", workdir).get("sets", [])
    return [workdir / "data" / name for name in names]


def _is_edited(folder: Path) -> bool:
    files = folder / "text", folder / WRITTEN
    filecmp.clear_cache()
    return all(map(Path.exists, files)) and not filecmp.cmp(*files, shallow=False)


def _edits(folder: Path) -> Iterator[Correction]:
    source, digests, written = (
        read_values(folder / n) for n in (sets.SOURCE, "utt2digest", WRITTEN)
    )
    texts = {}
    for key, text, line in read_entries(folder / "text"):
        if key not in digests:
            raise UserError(
                f"{folder / 'text'}, line {line}: this set has no clip {key}. Lines may be changed "
                "or deleted there, but a clip is added in the corpus."
            )
        texts[key] = text if text == written.get(key) else clean(text)
    if not texts:
        raise UserError(f"{folder / 'text'} lists no utterances. Remove it to get them back.")
    for key in sorted(texts.keys() | written.keys()):
        if texts.get(key) != written.get(key):
            yield Correction(key, digests[key], source.get(key), texts.get(key))


def _tables(folder: Path) -> str:
    """Return a digest of a set, but for `text` and our .scp files' paths, which a move changes."""
    files = [path for path in sorted(folder.glob("[!.]*")) if path.name != "text"]
    fixed = [f for f in files if f.is_file() and f.name not in ("wav.scp", "pause.scp")]
    return digest([*(file.name for file in files), *map(file_digest, fixed)])
