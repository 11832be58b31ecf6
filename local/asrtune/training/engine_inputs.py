"""Builds the inputs for another library's trainer, which the `engine` setting selects."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asrtune.config import TrainConfig, WindowConfig
from asrtune.corpus.datadir import Utterance
from asrtune.errors import UserError
from asrtune.models.base import AsrModel
from asrtune.models.engine import EngineInputs
from asrtune.models.targets import TargetEncoder
from asrtune.models.window import Window
from asrtune.training.examples import Example, Examples
from asrtune.training.loader import WindowLoader
from asrtune.training.packing import Placement, WindowPlan
from asrtune.training.schedule import NO_AUGMENTATION, Schedule


class PaddedClips:
    """A dataset that pads each clip to a full window of its own, as other trainers expect."""

    def __init__(self, examples: Examples, loader: WindowLoader, seconds: float) -> None:
        self._examples, self._loader, self._seconds = examples, loader, seconds

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, number: int) -> Window:
        clip = Placement(number, 1.0, self._examples[number].utterance.seconds)
        rng = np.random.default_rng(np.random.randint(2**32))  # the trainer seeds np.random
        return self._loader(WindowPlan(self._seconds, [clip]), rng)


def assign(
    model: AsrModel,
    examples: Examples,
    valid: Sequence[Utterance],
    config: TrainConfig,
    schedule: Schedule,
    seconds_per_pass: float,
    folder: Path,
) -> EngineInputs:
    full, augment = model.target_encoder.window_seconds, schedule.augment
    held_out = Examples.of(Example(u, 0) for u in valid if _has_a_loss(u, model.target_encoder))
    if not held_out:
        raise UserError(f"engine: {config.engine} needs a validation clip that fits the model.")
    clips_per_step = max(round(len(examples) / schedule.steps_per_epoch), 1)
    return EngineInputs(
        model=model,
        train=PaddedClips(examples, WindowLoader(examples, augment, config.windows), full),
        valid=PaddedClips(held_out, WindowLoader(held_out, NO_AUGMENTATION, WindowConfig()), full),
        config=config,
        steps=schedule.steps,
        steps_per_epoch=schedule.steps_per_epoch,
        warmup_steps=schedule.warmup_steps,
        seconds_per_step=clips_per_step * full,
        seconds_per_pass=max(seconds_per_pass // full, 1) * full,
        masks=bool(augment.band_masks or augment.time_masks_per_second),
        folder=folder,
    )


def _has_a_loss(u: Utterance, target_encoder: TargetEncoder) -> bool:
    return not target_encoder.why_unfit(
        u.seconds, target_encoder.measure(u.text, u.lang, u.text_ctc).needed
    )
