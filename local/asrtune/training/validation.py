"""Judging checkpoints by their error rate, and choosing the one to ship."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from asrtune.config import TrainConfig
from asrtune.corpus.datadir import Utterance
from asrtune.decoding.transcriber import Transcriber
from asrtune.files import digest
from asrtune.models.window import Fit
from asrtune.scoring.counts import Score, score
from asrtune.training.checkpoints import Checkpoints, RunState, Validation
from asrtune.training.weights import set_weights

_AVERAGE_WITHIN = 1.15  # of the best error rate: a clearly worse checkpoint would spoil the average


def fixed_sample(utterances: Sequence[Utterance], size: int) -> list[Utterance]:
    """The same for every seed and setting, so that experiments can be compared."""
    return sorted(utterances, key=lambda u: digest(u.id))[:size]


def checking_fit(config: TrainConfig) -> Fit:
    """Checks along the way are cheap ones, except in the plainly padded control."""
    return "abridged" if config.windows.mode == "mixed" else "full"


@dataclass(frozen=True)
class Validator:
    transcriber: Transcriber
    utterances: Sequence[Utterance]

    def run(self, fit: Fit) -> Score:
        return self.judge(self.transcriber.texts(self.utterances, fit, "validating"))

    def judge(self, texts: Mapping[str, str]) -> Score:
        references = {u.id: u.text for u in self.utterances}
        return score(references, texts, {u.id: u.lang for u in self.utterances})


def as_validation(step: int, result: Score) -> Validation:
    return Validation(step, result.error_rate, result.total.rate("cer"))


class Choice(NamedTuple):
    steps: list[int]  # of the checkpoints that are averaged, or of the one
    confirmed: Score  # with the full window


def choose(
    validator: Validator,
    checkpoints: Checkpoints,
    state: RunState,
    config: TrainConfig,
    base: Score,
) -> Choice:
    """Leave the chosen weights in the model.

    The best checkpoints and their average are ranked by the cheap check. The first that also beats
    the base model with the full window is taken, or else the one that comes nearest.
    """
    model, fit = validator.transcriber.model, checking_fit(config)
    candidates = [([v.step], v) for v in state.best(config.keep_best)]
    limit = _AVERAGE_WITHIN * candidates[0][1].error_rate
    steps = sorted(v.step for _, v in candidates if v.error_rate <= limit)
    if len(steps) > 1:
        set_weights(model, checkpoints.weights(steps))
        candidates.insert(0, (steps, as_validation(steps[-1], validator.run(fit))))
    tried = []
    for steps, _ in sorted(candidates, key=lambda candidate: candidate[1].rank):
        set_weights(model, checkpoints.weights(steps))
        tried.append(Choice(steps, validator.run("full")))
        if tried[-1].confirmed.error_rate < base.error_rate:
            return tried[-1]
    nearest = min(tried, key=lambda choice: choice.confirmed.error_rate)
    set_weights(model, checkpoints.weights(nearest.steps))
    return nearest
