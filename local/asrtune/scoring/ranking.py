"""Ranking several models on one test set, and testing whether the best leads significantly."""

from collections.abc import Iterator, Mapping
from typing import Any

from asrtune.progress import as_table, format_duration
from asrtune.scoring.bootstrap import paired_gain
from asrtune.scoring.error_rate import Score
from asrtune.scoring.evaluation import References, details, doubtful, rates
from asrtune.scoring.normalisers import Normaliser
from asrtune.scoring.summary import Results, Systems, scope, size, spread, verdict


def rank(
    references: References,
    scores: Mapping[str, Score],
    hypotheses: Mapping[str, Mapping[str, str]],
    normaliser: Normaliser,
) -> dict[str, Any]:
    """Return each model's results in the given order. `gain_of_best` is the best one's lead."""
    order = sorted(scores, key=lambda label: scores[label].error_rate)
    best, models = scores[order[0]], []
    groups = references.resampled(best)[1]
    for label, result in scores.items():
        gain = None if result is best else paired_gain(result, best, best.metric, groups)._asdict()
        models.append(
            {"label": label, "rank": order.index(label) + 1, "gain_of_best": gain}
            | rates(references, result)
            | details(references, result, hypotheses[label], normaliser)
        )
    first, *more = [doubtful(best, scores[label]) for label in order[1:]] or [[]]
    agreed = set(first).intersection(*more)
    return {"models": models, "doubtful": [key for key in first if key in agreed]}


def in_order(results: Results) -> list[Results]:
    return sorted(results["models"], key=lambda row: row["rank"])


def ranking_rows(results: Results) -> list[list[str]]:
    """Return a header, and a row for each model."""
    metric = results["models"][0]["metric"].upper()
    rows = [["model", "WER", "CER", f"{metric}, 95%", "raw WER", "x real time"]]
    for row in in_order(results):
        speed = results["audio_seconds"] / max(row["seconds"], 1e-3)
        figures = f"{row['wer']:.1f}", f"{row['cer']:.1f}", spread(row), f"{row['raw']['wer']:.1f}"
        rows.append([row["label"], *figures, f"{speed:.1f}"])
    return rows


def extent(results: Results) -> str:
    """Format the size of the test set: its utterances, words and duration."""
    return f"{size(results['models'][0])}, {format_duration(results['audio_seconds'])}"


def ranking_remarks(results: Results) -> Iterator[str]:
    """Yield the best model's verdict against each other model, and then the caveats."""
    best, *others = in_order(results)
    for row in others:
        pair = {"other": row, "best": best, "gain": row["gain_of_best"]}
        systems = Systems({"other": row["label"], "best": best["label"]}, best["label"])
        yield f"Against {row['label']}: {verdict(pair, systems)}"
    yield scope(best)
    if results["seen_clips"]:
        counts = (f"{m['label']} on {m['seen_clips']}" for m in (best, *others) if m["seen_clips"])
        yield (
            f"{results['seen_clips']} more clips are left out for every model, since some were "
            f"trained on them: {', '.join(counts)}."
        )
    if unknown := [row["label"] for row in (best, *others) if not row["history_known"]]:
        yield f"Whether these were trained on the clips could not be checked: {', '.join(unknown)}."
    if doubts := results["doubtful"]:
        yield (
            f"Doubtful references, where all models agree on another text: {len(doubts)} of "
            f"{best['utterances']}. They count all the same."
        )


def ranking_summary(results: Results) -> str:
    return "\n".join(
        [extent(results), *as_table(ranking_rows(results)), "", *ranking_remarks(results)]
    )
