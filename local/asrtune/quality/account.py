"""The quality scores, for someone who has thresholds to choose."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from asrtune.progress import as_table
from asrtune.quality.agreement import ERRORS
from asrtune.quality.filters import Columns
from asrtune.quality.table import SCORES, read_table

_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_WORST_ROWS = 5
_WIDTH = 70


def describe_scores(columns: Columns, table: Path, edge_cer: float) -> Iterator[str]:
    hours = columns["seconds"] / 3600
    rows = [[f"hours kept, of {hours.sum():.2f}", *map(str, _THRESHOLDS)]]
    for name in filter(columns.measured.__contains__, SCORES):
        side, sign = ("max", 1) if name in ERRORS else ("min", -1)
        kept = (hours[~(sign * columns[name] > sign * limit)].sum() for limit in _THRESHOLDS)
        rows.append([f"filter.{side}.{name}", *(f"{value:.2f}" for value in kept)])
    yield from as_table(rows)
    edges = [sure for pair in columns.sure_edges(edge_cer) for sure in pair]
    yield f"{sum(edges)} of {len(edges)} clip edges agree. Times are taught only at those."
    yield f"The worst rows of {table}:"
    for row in islice(read_table(table), _WORST_ROWS):
        yield f"  {row['id']}   text:  {row['text'][:_WIDTH]}"
        yield f"  {' ' * len(row['id'])}   heard: {row['heard'][:_WIDTH]}"
