"""Upgrades a working folder of format 1, in which all experiments shared the sets in data/.

Each experiment gets the sets that it ran on, its split and the record of its training clips.
Everything else of format 1 is read as it is.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from asrtune.corpus.corrections import Correction, Corrections
from asrtune.corpus.kaldi import read_values
from asrtune.corpus.rows import in_order, is_test
from asrtune.corpus.split import as_digests, record_splits
from asrtune.errors import UserError
from asrtune.experiment import sets
from asrtune.experiment.definition import Experiment
from asrtune.experiment.history import record_training, sets_in_format_1
from asrtune.experiment.working_copy import WRITTEN
from asrtune.files import locked, read_record, write_record, write_text

_WRITTEN_WITHIN_SECONDS = 0.02  # the tables of an unedited set have mtimes this close together


def is_due(workdir: Path) -> bool:
    record = sets.record_in(workdir / "data", workdir)
    return bool(record) and "tag" not in record


def upgrade(workdir: Path) -> None:
    """Upgrade the folder if needed. It is safe to interrupt: data/prepared.json is changed last."""
    if not is_due(workdir):
        return
    with locked(workdir / "exp/.data.lock"):
        if not is_due(workdir):
            return
        data, record = workdir / "data", sets.record_in(workdir / "data", workdir)
        _keep_edits(data, record, was_moved=read_record(data / sets.RECORD) != record)
        for path in sorted(workdir.glob("exp/*/experiment.json")):
            with suppress(UserError):  # a damaged experiment reports its error when it is run
                experiment = Experiment.named(workdir, path.parent.name)
                assert experiment
                is_shown = record["options"] == sets.reading_options(experiment)
                if folder := sets_in_format_1(experiment) or (data if is_shown else None):
                    _copy_sets(experiment, folder)
        last = Experiment.last_prepared(workdir)
        sets.update_paths(data, workdir)
        write_record(data / sets.RECORD, record | {"tag": last.tag if last else ""})


def _copy_sets(experiment: Experiment, folder: Path) -> None:
    names = in_order(path.parent.name for path in folder.glob("*/utt2digest"))
    if not {"train", "valid"} < set(names):
        return
    with sets.replacing(experiment) as own:
        arks = set[str]()
        for name in names:
            shutil.copytree(folder / name, own / name, ignore=shutil.ignore_patterns(WRITTEN))
            shutil.copyfile(own / name / "text", own / name / sets.SOURCE)
            places = read_values(own / name / "wav.scp").values()
            arks |= {Path(place).name.rpartition(":")[0] for place in places}
        listing = folder / sets.REJECTED
        write_text(own / sets.REJECTED, listing.read_text("utf-8") if listing.exists() else "")
        # Sets that were put aside may be from before a move, so their paths are always mended.
        record: dict[str, Any] = {"workdir": "unknown", "sets": names, "arks": sorted(arks)}
        record |= {"corpus": None, "options": sets.reading_options(experiment)}
        write_record(own / sets.RECORD, record | {"format_1_base": experiment.source.revision})
        sets.update_paths(own, experiment.workdir)
    options = experiment.options
    for name in names:
        digests = read_values(folder / name / "utt2digest").values()
        if not (options.test_data if is_test(name) else name == "valid" and options.valid_data):
            splits = np.full(len(digests), name, object)
            record_splits(sets.splits_file(experiment), as_digests(digests), splits)
        if name == "train" and (experiment.folder / "model").exists():
            record_training(experiment.folder / "model", experiment.source, digests)


def _keep_edits(data: Path, record: dict[str, Any], was_moved: bool) -> None:
    """Save possible edits as corrections. Format 1 kept no source texts, so stage 1 checks them."""
    corrections = Corrections(data / "corrections.json")
    for folder in (data / name for name in record["sets"] if (data / name / "text").exists()):
        texts, digests = (read_values(folder / table) for table in ("text", "utt2digest"))
        times = [(folder / table).stat().st_mtime for table in ("text", "utt2digest")]
        may_be_edited = was_moved or abs(times[0] - times[1]) > _WRITTEN_WITHIN_SECONDS
        for key, audio in digests.items():
            if may_be_edited or key not in texts:
                corrections.add(Correction(key, audio, None, texts.get(key)))
        for copy in (sets.SOURCE, WRITTEN):
            shutil.copyfile(folder / "text", folder / copy)
    corrections.save()
