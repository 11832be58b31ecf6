"""Checkpoints that are whole or absent: the latest, to resume from, and the best few."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from asrtune.errors import UserError
from asrtune.files import atomically, read_record, remove, remove_partial, write_record

_WEIGHTS, _OPTIMIZER, _STATE = "weights.safetensors", "optimizer.pt", "state.json"


class Validation(NamedTuple):
    step: int
    error_rate: float
    cer: float

    @property
    def errors(self) -> tuple[float, float]:
        """From 100 up, a word error rate only rewards saying nothing, so characters decide."""
        return min(self.error_rate, 100), self.cer

    @property
    def rank(self) -> tuple[float, float, int]:
        return *self.errors, -self.step


@dataclass
class RunState:
    step: int = 0
    finished: bool = False
    validations: list[Validation] = field(default_factory=list)
    resumed_from_step: int = 0
    step_seconds: float = 0.0  # spent in steps, without validation and saving

    def best(self, count: int) -> list[Validation]:
        return sorted(self.validations, key=lambda validation: validation.rank)[:count]

    @property
    def validations_without_gain(self) -> int:
        """A new head writes only blanks at first, and that wait is no lack of gain."""
        errors = list(dropwhile(lambda e: e[1] == 100, (v.errors for v in self.validations)))
        return len(errors) - 1 - errors.index(min(errors)) if errors else 0


class Checkpoints:
    def __init__(self, folder: Path, keep_best: int) -> None:
        self._folder, self._keep_best = folder, keep_best

    def path(self, step: int) -> Path:
        return self._folder / f"step-{step:07d}"

    def latest(self) -> RunState:
        saved = sorted(self._folder.glob("step-*"))
        if not saved:
            return RunState()
        state = RunState(**read_record(saved[-1] / _STATE))
        state.validations = [Validation(*values) for values in state.validations]
        return state

    def save(self, state: RunState, weights: dict[str, Tensor], optimizer: dict[str, Any]) -> None:
        remove_partial(self._folder)
        with atomically(self.path(state.step)) as partial:
            partial.mkdir()
            try:
                save_file({k: v.contiguous() for k, v in weights.items()}, partial / _WEIGHTS)
                if not state.finished:
                    torch.save(optimizer, partial / _OPTIMIZER)
            except (SafetensorError, RuntimeError) as error:
                raise UserError(
                    f"Cannot write to {self._folder}. Is the disk full? ({error})"
                ) from None
            write_record(partial / _STATE, asdict(state))
        best = {self.path(validation.step) for validation in state.best(self._keep_best)}
        for older in set(self._folder.glob("step-*")) - {self.path(state.step)}:
            remove(older / _OPTIMIZER if older in best else older)

    def optimizer(self, step: int) -> dict[str, Any]:
        return dict(torch.load(self.path(step) / _OPTIMIZER, map_location="cpu", weights_only=True))

    def weights(self, steps: Sequence[int]) -> dict[str, Tensor]:
        """The average of the weights at `steps`. Counters are taken from the first."""
        mean = load_file(self.path(steps[0]) / _WEIGHTS)
        for count, step in enumerate(steps[1:], 2):
            for name, tensor in load_file(self.path(step) / _WEIGHTS).items():
                if tensor.is_floating_point():
                    mean[name] = mean[name].lerp(tensor, 1 / count)
        return mean
