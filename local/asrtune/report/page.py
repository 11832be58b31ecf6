"""Rendering the report's HTML templates, with every value escaped."""

from collections.abc import Sequence
from typing import NamedTuple

import jinja2

from asrtune.report.charts import Axis
from asrtune.report.examples import PLAYED_SECONDS
from asrtune.scoring import ranking, summary
from asrtune.scoring.checks import check_rows

_HELPERS = (
    Axis, check_rows, ranking.extent, ranking.in_order, ranking.ranking_remarks,
    ranking.ranking_rows, summary.base_and_tuned, summary.largest_groups, summary.remarks,
    summary.short_labels, summary.size, summary.spread,
)  # fmt: skip


class Omission(NamedTuple):
    """A report row for the clips that were left out, or flagged as doubtful, for one reason."""

    outcome: str
    reason: str
    clips: int
    examples: Sequence[str]
    listing: str  # the file that lists them all


def render(template: str, **values: object) -> str:
    """Fill in tuned.html or ranking.html. The comment at the top of each names its values."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asrtune.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {helper.__name__: helper for helper in _HELPERS}
    environment.globals["played_seconds"] = PLAYED_SECONDS
    return environment.get_template(template).render(values)
