"""Whether an export is as good as the model that was trained."""

from typing import Literal, NamedTuple

from asrtune.scoring.bootstrap import MIN_UTTERANCES, TOLERANCE_POINTS, paired_gain
from asrtune.scoring.counts import Score

_GROSS_POINTS = 50  # a loss that even a few utterances show


class Verdict(NamedTuple):
    # inconclusive: it runs, but the sample or the model is too poor to tell more
    state: Literal["passed", "inconclusive", "failed", "unchecked"]
    utterances: int = 0
    metric: str = "wer"
    trained: float = 0
    exported: float = 0
    least_loss: float = 0  # the 95% interval, in points
    most_loss: float = 0

    @classmethod
    def of(cls, trained: Score, exported: Score) -> "Verdict":
        metric, count = trained.metric, len(trained.pairs)
        before, gain = trained.total.rate(metric), paired_gain(trained, exported, metric)
        is_enough = count >= MIN_UTTERANCES
        verdict = cls(
            "passed" if is_enough else "inconclusive",
            count,
            metric,
            round(before, 4),
            round(exported.total.rate(metric), 4),
            0 - gain.high,
            0 - gain.low,
        )
        if before >= 100:
            return verdict._replace(state="inconclusive")
        if verdict.least_loss > (TOLERANCE_POINTS if is_enough else _GROSS_POINTS):
            return verdict._replace(state="failed")
        return verdict

    def in_words(self) -> str:
        if self.state == "unchecked":
            return "NOT CHECKED"
        return (
            f"{self.metric.upper()} {self.exported:.1f}, against {self.trained:.1f} as trained, "
            f"on {self.utterances} validation clips (95% interval of the difference: "
            f"{self.least_loss:+.1f} to {self.most_loss:+.1f})"
        )
