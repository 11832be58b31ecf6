"""Validation by error rate, and the choice of the checkpoints that become the final model."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from asrtune.config import TrainConfig
from asrtune.corpus.datadir import Utterance
from asrtune.decoding.batching import share_of
from asrtune.decoding.torch_runtime import TorchRuntime
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.targets import TargetEncoder
from asrtune.models.window import Padding
from asrtune.progress import Meter
from asrtune.scoring.bootstrap import shows_no_loss
from asrtune.scoring.error_rate import Metric, Score, score
from asrtune.training import distributed
from asrtune.training.checkpoints import Checkpoints, RunState, Validation
from asrtune.training.weights import set_weights

_AVERAGE_WITHIN = 1.15  # times the best error rate; a worse checkpoint would spoil the average


def validation_padding(config: TrainConfig, target_encoder: TargetEncoder) -> Padding:
    """Return the padding to validate with: a sample of the 30 s ("abridged"), if training does."""
    return "abridged" if target_encoder.fixed_window and config.windows.mode == "mixed" else "full"


@dataclass(frozen=True)
class Validator:
    """Decodes the validation set with the model's current weights, and scores the hypotheses.

    `Trainer` runs it at intervals. After training, `choose` uses it to pick the final weights.
    """

    runtime: TorchRuntime
    utterances: Sequence[Utterance]
    new_languages: Collection[str] = ()  # languages new to the base model, which are scored by CER

    def run(self, padding: Padding) -> Score:
        return self.judge(self.transcribe(padding, "validating"))

    def transcribe(self, padding: Padding, label: str) -> dict[str, Hypothesis]:
        """Decode the validation set. Each rank decodes a shard, and receives all hypotheses."""
        mine = share_of(self.utterances, distributed.rank(), distributed.world_size())
        return distributed.all_gather(
            self.runtime.decode_utterances(mine, padding, Meter(label, len(mine)))
        )

    def judge(self, transcripts: Mapping[str, Hypothesis]) -> Score:
        return score_hypotheses(self.utterances, transcripts).with_new_languages(self.new_languages)


def score_hypotheses(clips: Sequence[Utterance], transcripts: Mapping[str, Hypothesis]) -> Score:
    texts = {key: transcript.text for key, transcript in transcripts.items()}
    return score({u.id: u.text for u in clips}, texts, {u.id: u.lang for u in clips})


def short_window_seconds(validator: Validator, config: TrainConfig, confirmed: Score) -> float:
    """Return the longest clip, in seconds, that is safe to decode in a short window, or 0."""
    target_encoder = validator.runtime.target_encoder
    is_trained = validation_padding(config, target_encoder) != "full"
    if not (is_trained and shows_no_loss(confirmed, validator.run("short"))):
        return 0
    return min(
        math.ceil(max(u.seconds for u in validator.utterances)), target_encoder.window_seconds
    )


def as_validation(step: int, result: Score) -> Validation:
    return Validation(step, result.error_rate, result.total.rate("cer"))


def beats(first: Score, second: Score) -> bool:
    """Return whether `first` has the lower error rate. If both reach 100, CER decides."""
    mine, theirs = as_validation(0, first).errors, as_validation(0, second).errors
    return mine < theirs if mine[0] == 100 else mine[0] < theirs[0]


def describe(result: Score) -> str:
    """Format the error rates, with the deciding metric first."""
    metrics: tuple[Metric, ...] = ("wer", "cer") if result.metric == "wer" else ("cer",)
    return ", ".join(f"{metric.upper()} {result.total.rate(metric):.1f}" for metric in metrics)


class Choice(NamedTuple):
    steps: list[int]  # of the chosen checkpoint, or of those that are averaged
    confirmed: Score  # their validation score with the full window


def choose(
    validator: Validator,
    checkpoints: Checkpoints,
    state: RunState,
    config: TrainConfig,
    base: Score,
) -> Choice:
    """Choose the final checkpoint, or average of checkpoints, and load it into the model.

    The best checkpoints and their average are ranked by their scores with `validation_padding`.
    The first that also beats `base` with the full window is taken, or else the best with it.
    """
    model = validator.runtime.model
    padding = validation_padding(config, model.target_encoder)

    @cache
    def scored(steps: tuple[int, ...], padding: Padding) -> Score:
        set_weights(model, checkpoints.weights(steps))
        return validator.run(padding)

    candidates = [([v.step], v) for v in state.best(config.keep_best)]
    most_errors, most_cer = (_AVERAGE_WITHIN * rate for rate in candidates[0][1].errors)
    steps = sorted(
        v.step
        for _, v in candidates
        if v.errors[0] <= most_errors and (most_errors < 100 or v.cer <= most_cer)
    )
    if len(steps) > 1:
        candidates.insert(0, (steps, as_validation(steps[-1], scored(tuple(steps), padding))))
    tried = []
    for steps, _ in sorted(candidates, key=lambda candidate: candidate[1].rank):
        tried.append(Choice(steps, scored(tuple(steps), "full")))
        if beats(tried[-1].confirmed, base):
            break
    chosen = min(tried, key=lambda choice: as_validation(0, choice.confirmed).errors)
    set_weights(model, checkpoints.weights(chosen.steps))
    return chosen
