"""Stage 1: split the user's corpus into the experiment's sets, and store the audio in dump/."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from asrtune.corpus.assemble import Assembly, History, stop_if_many_unusable
from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.datadir import write_datadir
from asrtune.corpus.leaks import find_copies
from asrtune.corpus.overlap import counted, shared_with_training
from asrtune.corpus.rows import write_rejections
from asrtune.corpus.split import Digests, as_digests, read_splits, record_splits
from asrtune.corpus.store import AudioStore, Located
from asrtune.errors import UserError
from asrtune.experiment import sets, working_copy
from asrtune.experiment.definition import Experiment
from asrtune.experiment.history import history_digest, trained_on_by, trained_on_by_base
from asrtune.experiment.reading import Reading, read
from asrtune.files import read_record, remove, write_lines, write_record
from asrtune.progress import count_kinds, format_duration
from asrtune.scoring.summary import describe_overlap

_AUDIO_NOTES = "audio.txt"
_REASONS_SHOWN = 4


def begin(experiment: Experiment) -> int:
    reading, old = read(experiment), sets.record_of(experiment)
    corpus = reading.corpus
    usable = len(corpus.rows) + len(corpus.left_out)
    stop_if_many_unusable(corpus.rejections, usable, experiment.logs / sets.REJECTED)

    def is_made_already(record: dict[str, Any], folder: Path) -> bool:
        made_from = record.get("corpus"), record.get("split_by")
        return made_from == (reading.digest, _split_by(experiment)) and _is_whole(
            experiment, record, folder
        )

    if not (old or experiment.candidates) and (lender := sets.lender(experiment)):
        theirs = sets.record_of(lender)
        if theirs.get("is_first") and is_made_already(theirs, lender.data):
            skip(experiment, becomes_last=True)
            return 0
    if is_made_already(old, experiment.data):
        if not sets.is_prepared(experiment):  # the same corpus, under another name
            options = {"options": sets.reading_options(experiment)}
            write_record(experiment.data / sets.RECORD, old | options)
        _bring_up_to_date(experiment, experiment.data)
        return 0
    _check_room(experiment, reading)
    with working_copy.corrections_in(experiment.workdir):  # report a faulty edit up front
        jobs = _store(experiment).plan(reading.clips, reading.keys, experiment.nj)
    for line in corpus.notes:
        print(f"  {line}")
    write_record(_plans(experiment) / "corpus.json", {"corpus": reading.digest})
    return jobs


def work(experiment: Experiment, job: int) -> None:
    _store(experiment).fill(job)


def finish(experiment: Experiment) -> None:
    _print_audio_notes(_store(experiment).notes(), experiment.logs / _AUDIO_NOTES)
    sizes, rejections = _write(experiment)
    remove(_plans(experiment))
    for name, (clips, seconds) in sizes.items():
        print(f"  {name}: {clips} clips, {format_duration(seconds)}")
    where = f", listed in {experiment.data / sets.REJECTED}" if rejections else ""
    print(f"  rejected: {sum(rejections.values())} rows{where}")
    for reason, count in list(rejections.items())[:_REASONS_SHOWN]:
        print(f"    {count}: {reason}")
    _print_text_notes(experiment)
    if experiment.candidates:
        return
    for name, shared in shared_with_training(experiment.data, sets.require(experiment)).items():
        for line in describe_overlap(name, sizes[name][0], counted(shared)):
            print(f"  {line}")


def skip(experiment: Experiment, becomes_last: bool) -> None:
    """Stand in for stage 1 when a run skips it. A new experiment copies the sets last prepared."""
    if not sets.is_prepared(experiment) and (lender := sets.lender(experiment)):
        sets.update_paths(lender.data, experiment.workdir)
        _bring_up_to_date(experiment, lender.data)
        if (sides := sets.splits_file(lender)).exists():
            sets.splits_file(experiment).parent.mkdir(exist_ok=True)
            shutil.copyfile(sides, sets.splits_file(experiment))
    sets.require(experiment)
    # The user's edits apply to the experiment that data/ shows, or is about to show.
    if becomes_last or working_copy.shows(experiment):
        _bring_up_to_date(experiment, experiment.data)


def _bring_up_to_date(experiment: Experiment, start: Path) -> None:
    """Apply the corrections and the base model's history to sets that are split already."""
    with working_copy.corrections_in(experiment.workdir) as corrections:
        if start != experiment.data or not sets.is_current(experiment, corrections):
            with sets.replacing(experiment, start) as folder:
                sets.generate(experiment, folder, corrections)
            _print_text_notes(experiment)
        _publish(experiment)


def _write(experiment: Experiment) -> tuple[dict[str, tuple[int, float]], dict[str, int]]:
    """Split the corpus and write the sets. They are replaced last, after every check has passed."""
    reading, store = read(experiment), _store(experiment)
    if reading.digest != read_record(_plans(experiment) / "corpus.json")["corpus"]:
        raise UserError("The corpus changed while stage 1 was reading it. Run again.")
    stored, failures, count = store.locate(reading.keys), store.failures(), len(reading.corpus.rows)
    audio, more = stored.part(slice(count)), _more_tables(reading, stored.part(slice(count, None)))
    unstored = (audio.ark < 0).nonzero()[0].tolist()
    reasons = {n: failures.get(int(reading.keys[n]), "gone from dump/audio") for n in unstored}
    assembly, digests = Assembly(reading.corpus, audio), audio.entries["digest"]
    assembly.drop_unusable(reasons, experiment.logs / sets.REJECTED)
    if not experiment.candidates:
        copies = partial(find_copies, experiment.dump / "audio")
        sides = assembly.complete(
            reading.given, _history(experiment, digests), reading.caps, copies
        )
        record_splits(sets.splits_file(experiment), digests, sides)

    sizes, rejections = assembly.sets(), sorted(assembly.rejections + reading.corpus.left_out)
    record = {
        "workdir": str(experiment.workdir),
        "options": sets.reading_options(experiment),
        "corpus": reading.digest,
        "split_by": _split_by(experiment),
        "is_first": not experiment.data.exists(),  # so no earlier run of it affected the sets
        "sets": list(sizes),
        "arks": [stored.arks[n].name for n in sorted(set(stored.ark.tolist()) - {-1})],
        "format_1_base": sets.record_of(experiment).get("format_1_base"),
    }
    with working_copy.corrections_in(experiment.workdir) as corrections:
        with sets.replacing(experiment) as folder:
            for name in sizes:
                write_datadir(folder / name, assembly.lines(name, more))
                (folder / name / "text").rename(folder / name / sets.SOURCE)
            del assembly, reading, more  # free memory before the texts are read back
            write_rejections(folder / sets.REJECTED, rejections)
            write_record(folder / sets.RECORD, record)
            sets.generate(experiment, folder, corrections)
        _publish(experiment)
    return sizes, count_kinds(rejection.reason for rejection in rejections)


def _history(experiment: Experiment, digests: Digests) -> History:
    """Return the earlier split: its own, filled in from other experiments' so that they compare."""
    last = Experiment.last_prepared(experiment.workdir)
    folders = [*([last.folder] if last else []), *sorted(experiment.folder.parent.iterdir())]
    own = read_splits([sets.splits_file(experiment)], digests)
    others = read_splits((sets.splits_file(experiment, f) for f in dict.fromkeys(folders)), digests)
    is_exempt = sets.keeps_its_split(experiment, sets.record_of(experiment))
    return History(
        own=own,
        sides=np.where(own != "", own, others),
        trained=(own == "train") & np.isin(digests, as_digests(trained_on_by(experiment))),
        base_trained=np.isin(
            digests, as_digests(() if is_exempt else trained_on_by_base(experiment))
        ),
    )


def _split_by(experiment: Experiment) -> str:
    return "" if experiment.candidates else history_digest(experiment)


def _publish(experiment: Experiment) -> None:
    if not experiment.candidates:
        working_copy.publish(experiment)


def _print_text_notes(experiment: Experiment) -> None:
    record = sets.record_of(experiment)
    for name, count in record["seen"].items():
        if count:
            print(f"  {count} {name} clips are left out, since the base model was trained on them.")
    if conflicts := record["conflicts"]:
        print(f"  {len(conflicts)} edits of data/SET/text are in conflict with the corpus:")
        print(*(f"    {line}" for line in conflicts[:_REASONS_SHOWN]), sep="\n")
        print(f"  Make the two agree. All are listed in {experiment.data / sets.RECORD}")


def _print_audio_notes(notes: list[tuple[str, str]], listing: Path) -> None:
    """Show one file for each kind of remark, and list all if there are more."""
    lines = [f"{file!r}: {remark}" for file, remark in notes]
    kinds = {remark.partition(":")[0]: line for (_, remark), line in zip(notes, lines, strict=True)}
    for line in (shown := list(kinds.values())[:_REASONS_SHOWN]):
        print(f"  {line}")
    if len(lines) > len(shown):
        write_lines(listing, lines)
        print(f"  All {len(lines)} such remarks on the audio are in {listing}")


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


def _is_whole(experiment: Experiment, record: dict[str, Any], folder: Path) -> bool:
    texts = [folder / name / "text" for name in record["sets"]]
    arks = [experiment.dump / "audio" / name for name in record["arks"]]
    return all(path.exists() for path in texts + arks)


def _check_room(experiment: Experiment, reading: Reading) -> None:
    rows = reading.corpus.rows
    inputs = frozenset(file.resolve().parent for file in {row.file for row in rows})
    if any(folder.is_relative_to(experiment.data) for folder in inputs):
        raise UserError(f"Stage 1 would write over {experiment.data}. Give another --tag.")
    if not experiment.candidates:
        names = {"train", "valid", "test", sets.REJECTED, *(row.split or "train" for row in rows)}
        working_copy.check_room(experiment, sorted(names), inputs)


def _plans(experiment: Experiment) -> Path:
    return experiment.folder / ".prepare"


def _store(experiment: Experiment) -> AudioStore:
    return AudioStore(experiment.dump / "audio", _plans(experiment))
