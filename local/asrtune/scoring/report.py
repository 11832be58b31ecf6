"""The contents of results.json, for people: in the terminal and in RESULTS.md."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

Results = Mapping[str, Any]
_SYSTEMS = {"base": "base", "tuned": "tuned", "tuned_short": "tuned, short windows"}
_VERDICTS = {
    "better": "The tuned model is better",
    "worse": "The tuned model is WORSE",
    "unclear": "No clear difference",
}


def summary(results: Results) -> str:
    lines = []
    for name, scores in results["sets"].items():
        size = (
            f"{name} ({scores['base']['utterances']} utterances, {scores['base']['words']} words)"
        )
        width = max(len(size), *map(len, _SYSTEMS.values())) + 2
        lines.append(f"{size:<{width}}{'WER':>7}{'CER':>7}")
        for label, row in _rows(scores):
            lines.append(f"  {label:<{width - 2}}{row['wer']:>7.1f}{row['cer']:>7.1f}")
        lines += _remarks(scores)
    return "\n".join(lines)


def markdown(results: Results) -> str:
    model, training = results["model"], results["training"]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    lines = [
        f"# RESULTS: {_escape(results['tag'])}",
        "",
        f"- base model: {_escape(model['name'])}, revision {model['revision']}",
        f"- language: {results['lang']}; method: {results['method']}",
        f"- epochs: {training['epochs_run']:g}; steps: {training['steps']}",
        f"- beam size: {results['beam_size']}; normaliser: {results['normaliser']}",
        f"- environment: {versions}",
        "",
        "`base` and `tuned` are decoded with the full window, as stock runtimes do.",
    ]
    for name, scores in results["sets"].items():
        lines += ["", f"## {_escape(name)}", "", *map(_escape, _remarks(scores)), ""]
        lines += ["|model|Snt|Wrd|Corr|Sub|Del|Ins|WER|Chr|CER|", "|---|" + "---:|" * 9]
        for label, row in _rows(scores):
            edits = [row[kind] for kind in ("substitutions", "deletions", "insertions")]
            counts = [row["words"] - edits[0] - edits[1], *edits]
            shares = "|".join(f"{100 * count / max(row['words'], 1):.1f}" for count in counts)
            lines.append(
                f"|{label}|{row['utterances']}|{row['words']}|{shares}"
                f"|{row['wer']:.1f}|{row['characters']}|{row['cer']:.1f}|"
            )
    return "\n".join(lines) + "\n"


def name_missing(ids: list[str]) -> str:
    shown = ", ".join(ids[:10]) + (", ..." if len(ids) > 10 else "")
    return f"{len(ids)} without a hypothesis, counted as deleted: {shown}"


def _rows(scores: Results) -> Iterator[tuple[str, Results]]:
    return ((label, scores[system]) for system, label in _SYSTEMS.items() if system in scores)


def _remarks(scores: Results) -> list[str]:
    metric, gain = scores["base"]["metric"], scores["gain"]
    before, after = scores["base"][metric], scores["tuned"][metric]
    relative = f" ({(after - before) / before:+.0%})" if before else ""
    verdict = (
        f"{_VERDICTS[gain['verdict']]}: {metric.upper()} {before:.1f} to {after:.1f}{relative}. "
        f"The 95% interval of the gain is {gain['low']:.1f} to {gain['high']:.1f} points."
    )
    gaps = [
        f"{label}: {name_missing(row['missing'])}" for label, row in _rows(scores) if row["missing"]
    ]
    return [verdict, *gaps]


def _escape(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&]|(?<!\w)_|_(?!\w)", r"\\\g<0>", text)
