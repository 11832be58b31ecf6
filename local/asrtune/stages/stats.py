"""Stage 2: shapes, what this model cannot be trained on, and an account of the corpus."""

from pathlib import Path
from typing import Any

from asrtune.corpus import survey
from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import write_values
from asrtune.corpus.overlap import counted, shared_with_training
from asrtune.errors import UserError
from asrtune.files import read_record, remove, write_lines, write_record
from asrtune.models.family import Labeller, Measure
from asrtune.progress import count_kinds
from asrtune.quality.account import describe_scores
from asrtune.quality.table import write_table
from asrtune.scoring.normalisers import require_english
from asrtune.stages import quality, sets
from asrtune.stages.account import account
from asrtune.stages.experiment import Experiment
from asrtune.stages.ledger import Ledger
from asrtune.stages.phases import Curriculum, Phase


def ledger(experiment: Experiment) -> Ledger:
    inputs = {"data": experiment.data_digests(_splits(experiment)), "model": experiment.model_id}
    inputs["scoring models"] = [scorer.key for scorer in quality.scorers(experiment)]
    return Ledger(experiment.folder, "stats", inputs, ["stats"])


def begin(experiment: Experiment) -> int:
    if ledger(experiment).open():
        return 1
    _write_account(experiment)
    return 0


def work(experiment: Experiment, job: int) -> None:
    source, folder, splits = experiment.source, _folder(experiment), _splits(experiment)
    family, conf = experiment.family, experiment.train.model_conf
    shared = shared_with_training(experiment.data, splits[1:])
    stats: dict[str, Any] = {"sets": {}}
    suspects: dict[str, str] = {}
    for split in splits:
        clips = experiment.utterances(split)
        if split == "train":
            family.fit_vocabulary(source.folder, conf, clips, experiment.vocabulary)
            labeller = family.load_labeller(source.folder, conf, experiment.vocabulary)
            if table := experiment.quality_table:
                write_table(table, clips, [s.hearing for s in quality.scorers(experiment)])
        measures = [labeller.measure(u.text, u.lang, u.text_ctc) for u in clips]
        tokens = [measure.tokens for measure in measures]
        write_lines(
            folder / split / "speech_shape",
            (f"{u.id} {round(u.seconds * SAMPLE_RATE)}" for u in clips),
        )
        write_lines(
            folder / split / "text_shape",
            (f"{u.id} {n}" for u, n in zip(clips, tokens, strict=True)),
        )
        if split in ("train", "valid"):
            family.write_statistics(source.folder, clips, folder / split)
        suspects |= survey.suspects(clips, experiment.data / split)
        stats["sets"][split] = about = survey.overview(clips, tokens)
        if split == "train":
            known = survey.characters(clips)
            rare = {c: count for c, count in sorted(known.items()) if count < survey.RARE_BELOW}
            stats |= _trainable(clips, measures, labeller, folder) | {"rare_characters": rare}
        else:
            unseen = {c: n for c, n in survey.characters(clips).most_common() if c not in known}
            about |= {"unseen_characters": unseen, "shared_with_training": counted(shared[split])}
    write_values(folder / "suspects", suspects)
    notes = labeller.notes(list(stats["sets"]["train"]["languages"]))
    stats |= {
        "suspects": count_kinds(suspects.values()),
        "notes": notes,
        "min_steps": labeller.min_steps,
    }
    write_record(folder / "stats.json", stats)


def finish(experiment: Experiment) -> None:
    for line in _write_account(experiment):
        print(f"  {line}")
    ledger(experiment).close()


def _trainable(
    clips: list[Utterance], measures: list[Measure], labeller: Labeller, folder: Path
) -> dict[str, Any]:
    left_out, seconds, total = {}, 0.0, 0
    for u, measure in zip(clips, measures, strict=True):
        if reason := measure.fault or labeller.obstacle(u.seconds, measure.needed):
            left_out[u.id] = reason
        else:
            seconds, total = seconds + u.seconds, total + measure.tokens
    budget = zip(clips, measures, strict=True)
    write_lines(
        folder / "train/budget",
        (f"{u.id} {m.needed} {labeller.room(u.seconds)}" for u, m in budget),
    )
    write_values(folder / "left_out", left_out)
    if len(left_out) == len(clips):
        raise UserError(
            f"No clip fits this model ({next(iter(left_out.values()))}). "
            f"{folder / 'left_out'} has each reason. A long recording needs subtitles or times."
        )
    kept = {"clips": len(clips) - len(left_out), "seconds": seconds, "tokens": total}
    return kept | {"left_out": len(left_out), "left_out_reasons": count_kinds(left_out.values())}


def _write_account(experiment: Experiment) -> list[str]:
    """It is written on every run, since filters and steps follow settings that may change."""
    folder = _folder(experiment)
    stats = read_record(folder / "stats.json")
    langs = {lang for about in stats["sets"].values() for lang in about["languages"]}
    require_english(experiment.options.normaliser, langs)
    curriculum, scores = Curriculum(experiment), list[str]()
    if experiment.train.quality and (table := experiment.quality_table):
        scores += describe_scores(curriculum.columns, table, experiment.train.quality.edge_cer)
    planned = curriculum.phases
    for path in folder.glob("filtered*"):
        remove(path)
    phases = [_about(phase, curriculum, folder) for phase in planned]
    totals = {key: sum(phase[key] for phase in phases) for key in ("steps", "epochs")}
    stats |= totals | {"phases": phases}
    write_record(folder / "stats.json", stats)
    lines = list(account(stats, scores, folder))
    write_lines(folder / "account.txt", lines)
    return lines


def _about(phase: Phase, curriculum: Curriculum, folder: Path) -> dict[str, Any]:
    listing = f"filtered.{phase.name}".rstrip(".")
    if phase.filtered:
        write_values(folder / listing, phase.filtered)
    return {
        "name": phase.name,
        "clips": len(phase.weights),
        "seconds": sum(curriculum.clips[n].seconds for n in phase.weights),
        "epoch_seconds": phase.size.seconds,
        "filtered": count_kinds(phase.filtered.values()),
        "unjudged": curriculum.columns.unknown(phase.config.filter),
        "listing": listing,
        "steps": phase.schedule.steps,
        "epochs": round(phase.schedule.steps / phase.schedule.steps_per_epoch, 3),
    }


def _splits(experiment: Experiment) -> list[str]:
    return ["train", "valid", *sets.require(experiment)]


def _folder(experiment: Experiment) -> Path:
    return experiment.folder / "stats"
