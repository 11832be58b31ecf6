"""Filling in the template, which escapes whatever it is given."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2

from asrtune.report.charts import Axis, Chart
from asrtune.report.examples import HEARD_SECONDS, Example
from asrtune.scoring.checks import check_rows
from asrtune.scoring.report import Results, base_and_tuned, largest_groups, remarks, size, spread


class Omission(NamedTuple):
    """Clips that play no part, or a doubtful one, for one reason."""

    outcome: str
    reason: str
    clips: int
    examples: Sequence[str]
    listing: str  # the file that has them all


def render(
    results: Results,
    facts: Sequence[str],
    charts: Sequence[Chart],
    omissions: Sequence[Omission],
    examples: Mapping[str, Mapping[str, Sequence[Example]]],
) -> str:
    """`results` is results.json, and `examples` are by test set and heading."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asrtune.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = (Axis, base_and_tuned, check_rows, largest_groups, remarks, size, spread)
    return environment.get_template("template.html").render(
        {helper.__name__: helper for helper in helpers},
        results=results,
        facts=facts,
        charts=charts,
        omissions=omissions,
        examples=examples,
        heard_seconds=HEARD_SECONDS,
    )
