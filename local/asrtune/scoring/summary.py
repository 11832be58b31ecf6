"""Formatting the contents of results.json as sentences, and as a table for the terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from asrtune.progress import as_table, some_of
from asrtune.scoring.bootstrap import MIN_UTTERANCES

_MAX_GROUPS = 30
_LABEL_CHARACTERS = 32
_NOTICEABLE_POINTS = 0.5

Results = Mapping[str, Any]


class Systems(NamedTuple):
    labels: Mapping[str, str]  # by key in the results. A gain is that of the second over the first
    subject: str = ""  # how the second system is named at the start of a sentence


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
    """Return the verdict, followed by its caveats."""
    keys = list(systems.labels)
    lines = [verdict(scores, systems), *_qualifiers(scores, systems)] if "gain" in scores else []
    lines += filter(None, [scope(scores[keys[0]])])
    total, shared = scores[keys[0]]["utterances"], scores.get("shared_with_training", {})
    lines += describe_overlap("test", total, shared)
    if seen := scores.get("seen_clips"):
        lines.append(
            f"{seen} more test clips are left out, since the base model was trained on them."
        )
    if not scores.get("history_known", True):
        lines.append("Whether the base model was trained on these clips could not be checked.")
    if unseen := scores.get("unseen"):
        lines.append(f"On unseen sentences ({size(unseen[keys[0]])}): {verdict(unseen, systems)}")
    elif shared.get("sentence") == total:
        lines.append("So this score does not tell how the model does on new sentences.")
    for key, label in systems.labels.items():
        if scores[key]["missing"]:
            lines.append(f"{label}: {name_missing(scores[key]['missing'])}")
    return lines


def scope(row: Results) -> str:
    """Describe which speakers the intervals hold for. Results of format 1 may not record that."""
    if not (drawn := row.get("resampled")):
        return ""
    if drawn["unit"] == "speaker":
        return f"The intervals draw whole speakers, of which there are {drawn['count']}."
    units = f"The intervals draw the {drawn['count']} {drawn['unit']}s"
    if drawn["speakers"] is None:
        return f"{units}. No speakers are named, so the result may hold for these voices only."
    if drawn["speakers"] == 1:
        return f"{units}. All are of one speaker, so the result speaks for that voice only."
    voices = f"these {drawn['speakers']} voices"
    return f"{units}. The speakers are too few to draw, so the result speaks for {voices} only."


def _qualifiers(scores: Results, systems: Systems) -> Iterator[str]:
    first = scores[next(iter(systems.labels))]
    if scores["cer_gain"]["verdict"] != scores["gain"]["verdict"]:
        yield f"By characters: {verdict(scores, systems, 'cer')}"
    if scores.get("wer_gain", scores["gain"])["verdict"] != scores["gain"]["verdict"]:
        yield f"By words: {verdict(scores, systems, 'wer')}"
    if abs(style := scores.get("style_gain", 0)) >= _NOTICEABLE_POINTS:
        yield (
            f"As written, the gain in {first['metric'].upper()} is "
            f"{scores['gain']['points'] + style:.1f} points. Of those, {style:.1f} are style alone "
            "(case, punctuation, numbers and spelling habits), which the verdict does not count."
        )
    if doubts := scores.get("doubtful"):
        yield (
            f"Doubtful references, where both agree on another text: {len(doubts)} of "
            f"{first['utterances']}. They count all the same."
        )


def describe_overlap(name: str, clips: int, counts: Mapping[str, int]) -> list[str]:
    return [
        f"{count} of the {clips} {name} clips share their {trait} with training."
        for trait, count in counts.items()
        if count
    ]


def largest_groups(groups: Results) -> Results:
    """Return the groups with the most words, few enough to list, in their original order."""
    largest = set(sorted(groups, key=lambda name: -groups[name]["words"])[:_MAX_GROUPS])
    return {name: group for name, group in groups.items() if name in largest}


def name_missing(ids: list[str]) -> str:
    return f"{len(ids)} without a hypothesis, counted as deleted: {some_of(ids, 10)}"


def size(row: Results) -> str:
    return f"{row['utterances']} utterances, {row['words']} words"


def spread(row: Results) -> str:
    """Format the 95% interval of a result's main metric."""
    return "{:.1f} to {:.1f}".format(*row["interval"][row["metric"]])


def short_labels(names: Iterable[str]) -> dict[str, str]:
    """Shorten long names in the middle, and number those that would then look alike."""
    half, labels, counts = _LABEL_CHARACTERS // 2, {}, Counter[str]()
    for name in names:
        label = name if len(name) <= _LABEL_CHARACTERS else f"{name[: half - 1]}…{name[-half:]}"
        counts[label] += 1
        labels[name] = label if counts[label] == 1 else f"{label} ({counts[label]})"
    return labels


def verdict(scores: Results, systems: Systems, metric: str = "") -> str:
    """Describe the gain and its significance, in `metric` or by default in the main metric."""
    first, second = (scores[key] for key in list(systems.labels)[:2])
    gain, metric = scores[f"{metric}_gain" if metric else "gain"], metric or first["metric"]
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
