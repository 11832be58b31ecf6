"""A run's length, learning rates and augmentation, by corpus size (see docs/training.md)."""

import math
from dataclasses import dataclass

from asrtune.config import AugmentConfig, TrainConfig

_MIN_STEPS_PER_EPOCH = 3  # a corpus with fewer gets a shorter run, instead of ever more epochs
_AUGMENT_FROM_EPOCHS = 5  # a shorter run hardly overfits, so augmentation only slows learning
NO_AUGMENTATION = AugmentConfig(speeds=[1.0], time_masks_per_second=0, band_masks=0)
_MAX_STEPS_BETWEEN_VALIDATIONS = 200
_MAX_VALIDATIONS = 20


@dataclass(frozen=True)
class Schedule:
    steps_per_epoch: int
    steps: int
    validate_every: int
    warmup_steps: int
    shape: str
    augment: AugmentConfig

    @classmethod
    def for_corpus(
        cls, config: TrainConfig, seconds: float, clips: int, min_steps: int
    ) -> "Schedule":
        """Fit a schedule to a corpus: a larger one gets larger batches and fewer epochs."""
        hours = seconds / 3600
        batch_seconds = config.batch_seconds or min(max(64 * math.sqrt(hours), 30), 960)
        per_epoch = min(max(round(seconds / batch_seconds), 1), clips)
        epochs = max(
            round(3.4 * hours**-0.12),
            2,
            math.ceil(min_steps / max(per_epoch, _MIN_STEPS_PER_EPOCH)),
        )
        limits = [config.epochs and config.epochs * per_epoch, config.max_steps]
        steps = min(filter(None, limits), default=epochs * per_epoch)
        often = max(_MAX_STEPS_BETWEEN_VALIDATIONS, steps // _MAX_VALIDATIONS)
        epochs_apart = math.ceil(steps / per_epoch / _MAX_VALIDATIONS)
        every = config.validate_every_steps or min(epochs_apart * per_epoch, often)
        repetitive = steps >= _AUGMENT_FROM_EPOCHS * per_epoch
        augment = config.augment or (AugmentConfig() if repetitive else NO_AUGMENTATION)
        warmup = round(config.warmup_share * steps)
        return cls(per_epoch, steps, every, warmup, config.schedule, augment)

    @property
    def validations(self) -> int:
        return math.ceil(self.steps / self.validate_every)

    def lr_share(self, step: int) -> float:
        """Return the fraction of the peak learning rate at `step` (from 0). It is never zero."""
        if step < self.warmup_steps:
            return (step + 1) / (self.warmup_steps + 1)
        done = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        return {
            "linear": 1 - done,
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "constant": 1.0,
            "inverse_sqrt": math.sqrt((self.warmup_steps + 1) / (step + 1)),
        }[self.shape]
