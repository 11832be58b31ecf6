"""The objects of results.json, in words and as a table for the terminal."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from asrtune.progress import as_table, some_of
from asrtune.scoring.bootstrap import MIN_UTTERANCES

_MAX_GROUPS = 30

Results = Mapping[str, Any]


class Systems(NamedTuple):
    labels: Mapping[str, str]  # by key in the results. A gain is that of the second over the first
    subject: str = ""  # the second, at the start of a sentence


def base_and_tuned(scores: Results) -> Systems:
    labels = {"base": "base", "tuned": "tuned", "tuned_short": "tuned, short windows"}
    return Systems(
        {key: label for key, label in labels.items() if key in scores}, "The tuned model"
    )


def summary(name: str, scores: Results, systems: Systems) -> str:
    first = scores[next(iter(systems.labels))]
    rows = [
        [
            f"{name} ({size(first)})",
            "WER",
            "CER",
            f"{first['metric'].upper()}, 95%",
            "raw WER",
            "raw CER",
        ]
    ]
    for key, label in systems.labels.items():
        row = scores[key]
        raw = f"{row['raw']['wer']:.1f}", f"{row['raw']['cer']:.1f}"
        rows.append([f"  {label}", f"{row['wer']:.1f}", f"{row['cer']:.1f}", spread(row), *raw])
    return "\n".join(as_table(rows) + remarks(scores, systems))


def remarks(scores: Results, systems: Systems) -> list[str]:
    """The verdict, then all that qualifies it."""
    lines = [_verdict(scores, systems)] if "gain" in scores else []
    if "gain" in scores and scores["cer_gain"]["verdict"] != scores["gain"]["verdict"]:
        lines.append(f"By characters: {_verdict(scores, systems, 'cer_gain')}")
    keys = list(systems.labels)
    total, shared = scores[keys[0]]["utterances"], scores.get("shared_with_training", {})
    lines += describe_overlap("test", total, shared)
    if unseen := scores.get("unseen"):
        lines.append(f"On unseen sentences ({size(unseen[keys[0]])}): {_verdict(unseen, systems)}")
    elif shared.get("sentence") == total:
        lines.append("So this score does not tell how the model does on new sentences.")
    for key, label in systems.labels.items():
        if scores[key]["missing"]:
            lines.append(f"{label}: {name_missing(scores[key]['missing'])}")
    return lines


def describe_overlap(name: str, clips: int, counts: Mapping[str, int]) -> list[str]:
    return [
        f"{count} of the {clips} {name} clips share their {trait} with training."
        for trait, count in counts.items()
        if count
    ]


def largest_groups(groups: Results) -> Results:
    """Few enough to list, in their own order."""
    largest = set(sorted(groups, key=lambda name: -groups[name]["words"])[:_MAX_GROUPS])
    return {name: group for name, group in groups.items() if name in largest}


def name_missing(ids: list[str]) -> str:
    return f"{len(ids)} without a hypothesis, counted as deleted: {some_of(ids, 10)}"


def size(row: Results) -> str:
    return f"{row['utterances']} utterances, {row['words']} words"


def spread(row: Results) -> str:
    return "{:.1f} to {:.1f}".format(*row["interval"][row["metric"]])


def _verdict(scores: Results, systems: Systems, which: str = "gain") -> str:
    first, second = (scores[key] for key in list(systems.labels)[:2])
    metric, gain = first["metric"] if which == "gain" else "cer", scores[which]
    before, after = first[metric], second[metric]
    relative = f" ({(after - before) / before:+.0%})" if before else ""
    change = f"{metric.upper()} {before:.1f} to {after:.1f}{relative}."
    if first["utterances"] < MIN_UTTERANCES:
        return f"No clear difference: {change} So few utterances cannot tell a gain from noise."
    headline, noise = {
        "better": (f"{systems.subject} is better", "That is more than noise"),
        "worse": (f"{systems.subject} is WORSE", "That is more than noise"),
        "unclear": ("No clear difference", "That may be noise"),
    }[gain["verdict"]]
    bounds = f"{gain['low']:.1f} to {gain['high']:.1f} points"
    return f"{headline}: {change} {noise}: the 95% interval of the gain is {bounds}."
