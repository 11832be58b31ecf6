"""Formatting RESULTS.md. Text from the user's data is escaped, so it is not read as Markdown."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

from asrtune.progress import some_of
from asrtune.scoring.checks import check_rows
from asrtune.scoring.ranking import extent, in_order, ranking_remarks, ranking_rows
from asrtune.scoring.summary import Results, Systems, largest_groups, remarks, short_labels, spread

_MAX_CONFUSIONS, _MAX_DOUBTS = 10, 30


def markdown(
    title: str,
    facts: Sequence[str],
    sets: Mapping[str, Results],
    systems: Systems,
    checks: Results | None = None,
) -> str:
    blocks = [f"# RESULTS: {escape(title)}", "\n".join(f"- {escape(fact)}" for fact in facts)]
    for name, scores in sets.items():
        blocks += [f"## {escape(name)}", *map(escape, remarks(scores, systems))]
        blocks += _sections(scores, systems)
    if checks:
        header, *rows = check_rows(checks.values())
        blocks += ["## What fine-tuning can break", table(header, rows)]
    return "\n\n".join(blocks) + "\n"


def ranking_markdown(title: str, results: Results) -> str:
    header, *rows = ranking_rows(results)
    blocks = [f"# RESULTS: {escape(title)}", extent(results), table(header, rows)]
    blocks += map(escape, ranking_remarks(results))
    models = {row["label"]: row for row in in_order(results)}
    scores = {f"model {n}": row for n, row in enumerate(models.values())}
    systems = Systems(dict(zip(scores, models, strict=True)))
    blocks += _sections(scores | {"doubtful": results["doubtful"]}, systems)
    return "\n\n".join(blocks) + "\n"


def _sections(scores: Results, systems: Systems) -> Iterator[str]:
    labels = systems.labels
    yield _totals(scores, systems)
    raw = (
        [label, scores[key]["raw"]["wer"], scores[key]["raw"]["cer"]]
        for key, label in labels.items()
    )
    yield from ("### Raw: case and punctuation count", table(["model", "WER", "CER"], raw))
    if doubts := scores.get("doubtful"):
        yield from ("### Doubtful references", escape(some_of(doubts, _MAX_DOUBTS)))
    if "unseen" in scores:
        yield from ("### Sentences that are not in training", _totals(scores["unseen"], systems))
    for way, groups in scores[next(iter(labels))]["by"].items():
        if len(groups) > 1:
            largest = largest_groups(groups)
            cut = f": the {len(largest)} with most words" if len(groups) > len(largest) else ""
            short = short_labels(largest)
            rows = (
                [short[name], group["utterances"], group["words"], group["metric"].upper()]
                + [scores[key]["by"][way][name][group["metric"]] for key in labels]
                for name, group in largest.items()
            )
            yield from (
                f"### By {way}{cut}",
                table([way, "Snt", "Wrd", "rate", *labels.values()], rows),
            )
    for key, label in list(labels.items())[:2]:
        kinds = scores[key]["confusions"]
        columns = (
            [f"{' → '.join(words)} ({count})" for *words, count in found]
            for found in kinds.values()
        )
        if errors := list(zip_longest(*columns, fillvalue=""))[:_MAX_CONFUSIONS]:
            yield from (f"### Commonest errors: {escape(label)}", table(list(kinds), errors, "---"))


def _totals(scores: Results, systems: Systems) -> str:
    rows = []
    for key, label in systems.labels.items():
        row = scores[key]
        edits = [row[kind] for kind in ("substitutions", "deletions", "insertions")]
        counts = [row["words"] - edits[0] - edits[1], *edits]
        shares = [100 * count / max(row["words"], 1) for count in counts]
        rates = [row["wer"], row["characters"], row["cer"], spread(row)]
        rows.append([label, row["utterances"], row["words"], *shares, *rates])
    header = ["model", "Snt", "Wrd", "Corr", "Sub", "Del", "Ins", "WER", "Chr", "CER"]
    return table([*header, f"{row['metric'].upper()}, 95% interval"], rows)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str = "---:") -> str:
    def line(cells: Sequence[object]) -> str:
        texts = (f"{cell:.1f}" if isinstance(cell, float) else escape(str(cell)) for cell in cells)
        return f"|{'|'.join(texts)}|"

    return "\n".join([line(header), "|---|" + f"{align}|" * (len(header) - 1), *map(line, rows)])


def escape(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", text)
