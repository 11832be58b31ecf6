"""Giving a run to another library's trainer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asrtune.config import TrainConfig, WindowConfig
from asrtune.corpus.datadir import Utterance
from asrtune.errors import UserError
from asrtune.models.engine import Assignment
from asrtune.models.family import Labeller
from asrtune.models.recogniser import Recogniser
from asrtune.models.window import Window
from asrtune.training.examples import Example, Examples
from asrtune.training.layout import Placement, WindowPlan
from asrtune.training.render import Renderer
from asrtune.training.schedule import NO_AUGMENTATION, Schedule


class PaddedClips:
    """Each clip in a full window of its own, as other trainers have them."""

    def __init__(self, examples: Examples, render: Renderer, seconds: float) -> None:
        self._examples, self._render, self._seconds = examples, render, seconds

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, number: int) -> Window:
        clip = Placement(number, 1.0, self._examples[number].utterance.seconds)
        rng = np.random.default_rng(np.random.randint(2**32))  # which the trainer seeds
        return self._render(WindowPlan(self._seconds, [clip]), rng)


def assign(
    model: Recogniser,
    examples: Examples,
    valid: Sequence[Utterance],
    config: TrainConfig,
    schedule: Schedule,
    seconds_per_pass: float,
    folder: Path,
) -> Assignment:
    full, augment = model.labeller.window_seconds, schedule.augment
    held_out = Examples.of(Example(u, 0) for u in valid if _has_a_loss(u, model.labeller))
    if not held_out:
        raise UserError(f"engine: {config.engine} needs a validation clip that fits the model.")
    clips_per_step = max(round(len(examples) / schedule.steps_per_epoch), 1)
    return Assignment(
        model=model,
        train=PaddedClips(examples, Renderer(examples, augment, config.windows), full),
        valid=PaddedClips(held_out, Renderer(held_out, NO_AUGMENTATION, WindowConfig()), full),
        config=config,
        steps=schedule.steps,
        steps_per_epoch=schedule.steps_per_epoch,
        warmup_steps=schedule.warmup_steps,
        seconds_per_step=clips_per_step * full,
        seconds_per_pass=max(seconds_per_pass // full, 1) * full,
        masks=bool(augment.band_masks or augment.time_masks_per_second),
        folder=folder,
    )


def _has_a_loss(u: Utterance, labeller: Labeller) -> bool:
    return not labeller.obstacle(u.seconds, labeller.measure(u.text, u.lang, u.text_ctc).needed)
