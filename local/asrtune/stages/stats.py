"""Stage 2: shapes and token counts, and what this model cannot be trained on."""

from collections import Counter

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.datadir import content_digest
from asrtune.corpus.kaldi import write_values
from asrtune.errors import UserError
from asrtune.files import write_record
from asrtune.models import family_of
from asrtune.progress import note, spell_duration
from asrtune.stages import prepare
from asrtune.stages.experiment import Experiment
from asrtune.stages.ledger import Ledger

_SPLITS = ("train", "valid")


def ledger(experiment: Experiment) -> Ledger:
    prepare.require(experiment)
    data = [content_digest(experiment.utterances(split)) for split in _SPLITS]
    return Ledger(
        experiment.folder, "stats", {"data": data, "model": experiment.model_id}, ["stats"]
    )


def begin(experiment: Experiment) -> int:
    book = ledger(experiment)
    if book.is_done():
        return 0
    book.open()
    return 1


def work(experiment: Experiment, job: int) -> None:
    source, folder = experiment.source, experiment.folder / "stats"
    labeller = family_of(source).load_labeller(source.folder, experiment.train.model_conf)
    clips = {split: experiment.utterances(split) for split in _SPLITS}
    tokens = {split: {u.id: labeller.count_tokens(u.text) for u in clips[split]} for split in clips}
    for split in _SPLITS:
        samples = {u.id: round(u.seconds * SAMPLE_RATE) for u in clips[split]}
        write_values(folder / split / "speech_shape", samples)
        write_values(folder / split / "text_shape", tokens[split])

    obstacles = {u.id: labeller.obstacle(u.seconds, tokens["train"][u.id]) for u in clips["train"]}
    left_out = {key: reason for key, reason in obstacles.items() if reason}
    write_values(folder / "left_out", left_out)
    kept = [u for u in clips["train"] if u.id not in left_out]
    seconds, total = sum(u.seconds for u in kept), sum(tokens["train"][u.id] for u in kept)
    totals = {"clips": len(kept), "seconds": seconds, "tokens": total, "left_out": len(left_out)}
    write_record(folder / "stats.json", totals)

    note(f"To train on: {len(kept)} clips, {spell_duration(seconds)}, {total} tokens.")
    for reason, count in Counter(left_out.values()).items():
        note(f"Left out, {reason}: {count}, listed in {folder / 'left_out'}")
    if not kept:
        raise UserError("No clip fits this model. Cut the recordings, with start and end columns.")
    note(labeller.language_note(experiment.lang) or "")


def finish(experiment: Experiment) -> None:
    ledger(experiment).close()
