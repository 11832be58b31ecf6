"""Writes the report.html of stage 5 and of `asrtune evaluate`, from the stages' output."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import read_entries, read_values
from asrtune.corpus.references import read_prepared
from asrtune.experiment.decode_jobs import COMPARED, hypotheses_file
from asrtune.experiment.definition import Experiment, new_languages
from asrtune.experiment.sets import REJECTED
from asrtune.files import read_record, write_text
from asrtune.report import examples
from asrtune.report.charts import Chart, Point, smoothed
from asrtune.report.page import Omission, render
from asrtune.scoring.error_rate import Score
from asrtune.scoring.evaluation import score_systems
from asrtune.scoring.normalisers import Normaliser
from asrtune.scoring.ranking import in_order

_EXAMPLES, _MIN_EXAMPLES = 8, 1  # under each heading: for all test sets together, and for each
_MAX_REASONS, _EXAMPLES_OF_A_REASON = 12, 3


def write_report(
    experiment: Experiment, results: Mapping[str, Any], facts: Sequence[str], normaliser: Normaliser
) -> None:
    count, chosen = max(_EXAMPLES // len(results["sets"]), _MIN_EXAMPLES), {}
    for name, scores in results["sets"].items():
        clips = {u.id: u for u in experiment.utterances(name)}
        texts = {s: read_values(hypotheses_file(experiment, s, name)) for s in COMPARED}
        references, new = read_prepared(experiment.data / name), new_languages(experiment.folder)
        pair = score_systems(references, texts, normaliser, new)
        chosen[name] = examples.changes(pair, scores["doubtful"], clips, count)
    parts = {"charts": list(_charts(experiment)), "omissions": list(_omissions(experiment))}
    page = render("tuned.html", results=results, facts=facts, examples=chosen, **parts)
    write_text(experiment.folder / "report.html", page)


def write_ranking_report(
    experiment: Experiment,
    results: Mapping[str, Any],
    scores: Mapping[str, Score],
    clips: Mapping[str, Utterance],
) -> None:
    ranked = {row["label"]: scores[row["label"]] for row in in_order(results)}
    chosen = examples.differences(ranked, results["doubtful"], clips, _EXAMPLES)
    parts = {"examples": chosen, "omissions": list(_rejected(experiment))}
    page = render("ranking.html", tag=experiment.tag, results=results, **parts)
    write_text(experiment.folder / "report.html", page)


def _charts(experiment: Experiment) -> Iterator[Chart]:
    training = read_record(experiment.folder / "train.json")
    steps, base = training["steps"], training["valid"]["base"]
    if losses := smoothed(list(_losses(experiment.folder / "tensorboard", training))):
        yield Chart.of("Training loss, by step", steps, loss=losses)
    checks = [(v["step"], v["error_rate"]) for v in training["validations"]]
    yield Chart.of(
        f"Validation {base['metric'].upper()}, by step",
        steps,
        base=[(step, base[base["metric"]]) for step in (0, steps)],
        checks=checks,
        chosen=[point for point in checks if point[0] in training["chosen_steps"]],
    )


def _losses(folder: Path, training: Mapping[str, Any]) -> Iterator[Point]:
    """Yield each step's training loss from TensorBoard. Another library's trainer logs none."""
    from tensorboard.backend.event_processing.event_accumulator import SCALARS, EventAccumulator

    before = 0
    for name, phase in training.get("phases", {"": training}).items():
        if (folder / name).exists():
            events = EventAccumulator(str(folder / name), {SCALARS: 0}).Reload()
            if "train/loss" in events.Tags()[SCALARS]:
                latest = {event.step: event.value for event in events.Scalars("train/loss")}
                yield from ((before + step, loss) for step, loss in sorted(latest.items()))
        before += phase["steps"]


def _omissions(experiment: Experiment) -> Iterator[Omission]:
    stats = experiment.folder / "stats"
    yield from _rejected(experiment)
    lists = {stats / "left_out": "not trained on", stats / "suspects": "doubtful, but kept"}
    lists |= {path: f"filtered out {path.suffix[1:]}" for path in sorted(stats.glob("filtered*"))}
    for path, outcome in lists.items():
        entries = ((key, reason) for key, reason, _ in read_entries(path))
        yield from _by_reason(outcome, entries, f"stats/{path.name}")


def _rejected(experiment: Experiment) -> Iterator[Omission]:
    if (path := experiment.data / REJECTED).exists():
        yield from _by_reason("rejected", _rejections(path), f"data/{REJECTED}")


def _rejections(path: Path) -> Iterator[tuple[str, str]]:
    with open(path, encoding="utf-8", errors="replace", newline="\n") as table:
        rows = (line.rstrip("\r\n").split("\t") for line in table)
        for file, line, reason in (row for row in rows if len(row) == 3 and row[1].isdecimal()):
            yield f"{os.path.basename(file)}:{line}", reason


def _by_reason(
    outcome: str, entries: Iterable[tuple[str, str]], listing: str
) -> Iterator[Omission]:
    """Group reasons (`kind: details`) by kind. The details may be paths, so they are left out."""
    places = defaultdict(list)
    for place, reason in entries:
        places[reason.partition(": ")[0]].append(place)
    kinds = sorted(places, key=lambda kind: -len(places[kind]))
    if others := [place for kind in kinds[_MAX_REASONS:] for place in places[kind]]:
        kinds, places["other reasons"] = [*kinds[:_MAX_REASONS], "other reasons"], others
    for kind in kinds:
        yield Omission(
            outcome, kind, len(places[kind]), places[kind][:_EXAMPLES_OF_A_REASON], listing
        )
