"""The interface for training with another library's trainer instead of asrtune's own loop."""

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
    seconds_per_step: float  # total window length in one optimiser step
    seconds_per_pass: float  # the most window seconds that fit in memory at once
    masks: bool  # whether SpecAugment is wanted
    folder: Path  # for the trainer's own files, from which it may resume


class Outcome(NamedTuple):
    steps: int
    step_seconds: float
    resumed_from_step: int


Engine = Callable[[EngineInputs], Outcome]  # trains, and leaves the best weights in the model
