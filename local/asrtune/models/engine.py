"""Training by another library's trainer, in place of the loop."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from asrtune.config import TrainConfig
from asrtune.models.base import AsrModel
from asrtune.models.window import Window


class Clips(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, number: int, /) -> Window: ...


class EngineInputs(NamedTuple):
    model: AsrModel  # on its device, with its adapters in place
    train: Clips
    valid: Clips
    config: TrainConfig
    steps: int
    steps_per_epoch: int
    warmup_steps: int
    seconds_per_step: float  # of windows
    seconds_per_pass: float  # the most that fit in memory
    masks: bool  # whether SpecAugment is wanted
    folder: Path  # for the trainer's own files, from which it may resume


class Outcome(NamedTuple):
    steps: int
    step_seconds: float
    resumed_from_step: int


Engine = Callable[[EngineInputs], Outcome]  # leaves its best weights in the model
