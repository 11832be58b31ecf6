"""Stage 5's report.html, gathered from what the earlier stages wrote."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from asrtune.corpus.kaldi import read_entries, read_values
from asrtune.files import read_record, write_text
from asrtune.report import examples
from asrtune.report.charts import Chart, Point, smoothed
from asrtune.report.page import Omission, render
from asrtune.scoring.counts import score
from asrtune.scoring.normalisers import Normaliser
from asrtune.stages import decode
from asrtune.stages.experiment import Experiment

_EXAMPLES, _MIN_EXAMPLES = 8, 1  # under each heading: for all test sets together, and for each
_MAX_REASONS, _EXAMPLES_OF_A_REASON = 12, 3


def write_report(
    experiment: Experiment, results: Mapping[str, Any], facts: Sequence[str], normaliser: Normaliser
) -> None:
    count = max(_EXAMPLES // len(results["sets"]), _MIN_EXAMPLES)
    chosen = {name: _examples(experiment, name, normaliser, count) for name in results["sets"]}
    page = render(results, facts, list(_charts(experiment)), list(_omissions(experiment)), chosen)
    write_text(experiment.folder / "report.html", page)


def _examples(
    experiment: Experiment, name: str, normaliser: Normaliser, count: int
) -> dict[str, list[examples.Example]]:
    clips = {u.id: u for u in experiment.utterances(name)}
    said, langs = {k: u.text for k, u in clips.items()}, {k: u.lang for k, u in clips.items()}
    base, tuned = (
        score(said, read_values(decode.hypotheses(experiment, s, name)), langs, normaliser.apply)
        for s in decode.COMPARED
    )
    return examples.choose(base, tuned, clips, count)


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
    """Another library's trainer leaves none."""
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
    stats, rejected = experiment.folder / "stats", experiment.data / "rejected.tsv"
    if rejected.exists():
        yield from _by_reason("rejected", _rejections(rejected), "data/rejected.tsv")
    lists = {stats / "left_out": "not trained on", stats / "suspects": "doubtful, but kept"}
    lists |= {path: f"filtered out {path.suffix[1:]}" for path in sorted(stats.glob("filtered*"))}
    for path, outcome in lists.items():
        entries = ((key, reason) for key, reason, _ in read_entries(path))
        yield from _by_reason(outcome, entries, f"stats/{path.name}")


def _rejections(path: Path) -> Iterator[tuple[str, str]]:
    with open(path, encoding="utf-8", errors="replace", newline="\n") as table:
        rows = (line.rstrip("\r\n").split("\t") for line in table)
        for file, line, reason in (row for row in rows if len(row) == 3 and row[1].isdecimal()):
            yield f"{os.path.basename(file)}:{line}", reason


def _by_reason(
    outcome: str, entries: Iterable[tuple[str, str]], listing: str
) -> Iterator[Omission]:
    """Reasons have the form `kind: particulars`. Those may be paths, and stay out of the report."""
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
