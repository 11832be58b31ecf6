"""Stage 2: write shape files, find the clips that do not fit the model, and print statistics."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from asrtune.corpus import survey
from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import write_values
from asrtune.corpus.overlap import counted, shared_with_training
from asrtune.corpus.survey import RARE_BELOW
from asrtune.errors import UserError
from asrtune.experiment import sets
from asrtune.experiment.definition import Experiment
from asrtune.experiment.phases import Phase, PhasePlanner
from asrtune.experiment.stage_cache import StageCache
from asrtune.files import read_record, remove, write_lines, write_record
from asrtune.models.targets import Measure, TargetEncoder
from asrtune.progress import as_table, count_kinds, format_duration, some_of
from asrtune.quality.filters import describe_scores
from asrtune.quality.scores import write_table
from asrtune.scoring.normalisers import require_english
from asrtune.scoring.summary import describe_overlap
from asrtune.stages import quality

_CHARACTERS_SHOWN = 20


def stage_cache(experiment: Experiment) -> StageCache:
    inputs = {"data": experiment.data_digests(_splits(experiment)), "model": experiment.model_id}
    inputs["scoring models"] = [task.cache().folder.name for task in quality.tasks(experiment)]
    return StageCache(experiment.folder, "stats", inputs, ["stats"])


def begin(experiment: Experiment) -> int:
    if stage_cache(experiment).open():
        return 1
    _write_summary(experiment)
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
            target_encoder = family.load_target_encoder(source.folder, conf, experiment.vocabulary)
            if table := experiment.quality_table:
                write_table(table, clips, [task.cache() for task in quality.tasks(experiment)])
        measures = [target_encoder.measure(u.text, u.lang, u.text_ctc) for u in clips]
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
            stats |= _trainable(clips, measures, target_encoder, folder) | {"rare_characters": rare}
        else:
            unseen = {c: n for c, n in survey.characters(clips).most_common() if c not in known}
            about |= {"unseen_characters": unseen, "shared_with_training": counted(shared[split])}
    write_values(folder / "suspects", suspects)
    notes = target_encoder.notes(list(stats["sets"]["train"]["languages"]))
    stats |= {
        "suspects": count_kinds(suspects.values()),
        "notes": notes,
        "min_steps": target_encoder.min_steps,
    }
    write_record(folder / "stats.json", stats)


def finish(experiment: Experiment) -> None:
    for line in _write_summary(experiment):
        print(f"  {line}")
    stage_cache(experiment).close()


def _trainable(
    clips: list[Utterance], measures: list[Measure], target_encoder: TargetEncoder, folder: Path
) -> dict[str, Any]:
    left_out, seconds, total = {}, 0.0, 0
    for u, measure in zip(clips, measures, strict=True):
        if reason := measure.fault or target_encoder.why_unfit(u.seconds, measure.needed):
            left_out[u.id] = reason
        else:
            seconds, total = seconds + u.seconds, total + measure.tokens
    budget = zip(clips, measures, strict=True)
    write_lines(
        folder / "train/budget",
        (f"{u.id} {m.needed} {target_encoder.room(u.seconds)}" for u, m in budget),
    )
    write_values(folder / "left_out", left_out)
    if len(left_out) == len(clips):
        raise UserError(
            f"No clip fits this model ({next(iter(left_out.values()))}). "
            f"{folder / 'left_out'} has each reason. A long recording needs subtitles or times."
        )
    kept = {"clips": len(clips) - len(left_out), "seconds": seconds, "tokens": total}
    return kept | {"left_out": len(left_out), "left_out_reasons": count_kinds(left_out.values())}


def _write_summary(experiment: Experiment) -> list[str]:
    """Write the summary. This is done on every run, since settings may change filters and steps."""
    folder = _folder(experiment)
    stats = read_record(folder / "stats.json")
    langs = {lang for about in stats["sets"].values() for lang in about["languages"]}
    require_english(experiment.options.normaliser, langs)
    phase_planner, scores = PhasePlanner(experiment), list[str]()
    if experiment.train.quality and (table := experiment.quality_table):
        scores += describe_scores(phase_planner.columns, table, experiment.train.quality.edge_cer)
    planned = phase_planner.phases
    for path in folder.glob("filtered*"):
        remove(path)
    phases = [_about(phase, phase_planner, folder) for phase in planned]
    totals = {key: sum(phase[key] for phase in phases) for key in ("steps", "epochs")}
    stats |= totals | {"phases": phases}
    write_record(folder / "stats.json", stats)
    lines = list(format_stats(stats, scores, folder))
    write_lines(folder / "account.txt", lines)
    return lines


def _about(phase: Phase, phase_planner: PhasePlanner, folder: Path) -> dict[str, Any]:
    listing = f"filtered.{phase.name}".rstrip(".")
    if phase.filtered:
        write_values(folder / listing, phase.filtered)
    return {
        "name": phase.name,
        "clips": len(phase.weights),
        "seconds": sum(phase_planner.clips[n].seconds for n in phase.weights),
        "epoch_seconds": phase.size.seconds,
        "filtered": count_kinds(phase.filtered.values()),
        "unjudged": phase_planner.columns.unknown(phase.config.filter),
        "listing": listing,
        "steps": phase.schedule.steps,
        "epochs": round(phase.schedule.steps / phase.schedule.steps_per_epoch, 3),
    }


def _splits(experiment: Experiment) -> list[str]:
    return ["train", "valid", *sets.require(experiment)]


def _folder(experiment: Experiment) -> Path:
    return experiment.folder / "stats"


def format_stats(stats: Mapping[str, Any], scores: Iterable[str], folder: Path) -> Iterator[str]:
    """Yield the lines of the corpus summary. `scores` are the lines about quality scores."""
    sets = stats["sets"]
    header = ["", "clips", "hours", "speakers", "seconds: min, 5%, median, 95%, max", "tokens"]
    yield from as_table([header, *(_row(name, about) for name, about in sets.items())])
    if len(langs := sets["train"]["languages"]) > 1:
        yield "Training clips by language: " + ", ".join(f"{lang} {n}" for lang, n in langs.items())
    if rare := stats["rare_characters"]:
        yield f"Characters that training has under {RARE_BELOW} times: {_format_characters(rare)}"
    for name, about in list(sets.items())[1:]:
        if unseen := about["unseen_characters"]:
            yield f"Characters of {name} that training never has: {_format_characters(unseen)}"
        yield from describe_overlap(name, about["clips"], about["shared_with_training"])
    for reason, count in stats["suspects"].items():
        yield f"Likely mislabelled, but kept ({reason}): {count}, listed in {folder / 'suspects'}"
    for reason, count in stats["left_out_reasons"].items():
        yield f"Left out of training ({reason}): {count}, listed in {folder / 'left_out'}"
    yield from stats["notes"]
    yield from scores
    for phase in stats["phases"]:
        yield from _phase_lines(phase, stats, folder)


def _phase_lines(phase: Mapping[str, Any], stats: Mapping[str, Any], folder: Path) -> Iterator[str]:
    where = f" in the phase {phase['name']}" if phase["name"] else ""
    size = f"{phase['clips']} clips, {format_duration(phase['seconds'])}"
    for name, count in phase["unjudged"].items():
        yield f"{count} clips have no number for {name}, and pass that bound{where}."
    if phase["filtered"]:
        causes = ", ".join(f"{count} for {why}" for why, count in phase["filtered"].items())
        yield f"Filtered out{where}: {causes}, listed in {folder / phase['listing']}"
        size += f" of {format_duration(stats['seconds'])}"
    else:
        size += f", {stats['tokens']} tokens"
    if phase["epoch_seconds"] != phase["seconds"]:
        size += f", weighted to {format_duration(phase['epoch_seconds'])} an epoch"
    yield f"To train on{where}: {size}, in {phase['steps']} steps ({phase['epochs']:g} epochs)."


def _row(name: str, about: Mapping[str, Any]) -> list[str]:
    seconds = " ".join(f"{value:5.1f}" for value in about["seconds"].values())
    tokens = " ".join(f"{value:3}" for value in about["tokens"].values())
    return [
        name,
        str(about["clips"]),
        f"{about['hours']:.2f}",
        str(about["speakers"] or "?"),
        seconds,
        tokens,
    ]


def _format_characters(characters: Mapping[str, int]) -> str:
    shown = [c if c.isprintable() and c != " " else f"U+{ord(c):04X}" for c in characters]
    return some_of(shown, _CHARACTERS_SHOWN, " ")
