"""Saves checkpoints atomically, and keeps the latest, to resume from, and the best few."""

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
from asrtune.files import (
    DamagedRecord,
    atomically,
    read_record,
    remove,
    remove_partial,
    set_aside,
    write_record,
)
from asrtune.progress import note

_WEIGHTS, _OPTIMIZER, _STATE = "weights.safetensors", "optimizer.pt", "state.json"
_SIZES = "sizes.json"


class Validation(NamedTuple):
    step: int
    error_rate: float
    cer: float

    @property
    def errors(self) -> tuple[float, float]:
        """The sort key. A WER of 100 or more only rewards empty output, so there CER decides."""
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
    skipped_steps: int = 0  # steps whose loss or gradient was not finite
    new_languages: list[str] = field(default_factory=list)  # languages validated by CER

    def best(self, count: int) -> list[Validation]:
        return sorted(self.validations, key=lambda validation: validation.rank)[:count]

    @property
    def validations_without_gain(self) -> int:
        """The number of validations since the best. A new head's all-blank start is not counted."""
        errors = list(dropwhile(lambda e: e[1] == 100, (v.errors for v in self.validations)))
        return len(errors) - 1 - errors.index(min(errors)) if errors else 0


class Checkpoints:
    """A folder of checkpoints. The last two are resumable, in case the disk damages the latest."""

    def __init__(self, folder: Path, keep_best: int) -> None:
        self._folder, self._keep_best = folder, keep_best

    def path(self, step: int) -> Path:
        return self._folder / f"step-{step:07d}"

    def latest(self) -> RunState:
        """Return the state of the latest resumable checkpoint, or a new state if there is none."""
        return next(filter(None, map(self._resumable, reversed(self._saved()))), RunState())

    def recover(self) -> RunState:
        """Return `latest()`, after setting aside any later checkpoints, which are damaged."""
        state = self.latest()
        if later := [path.name for path in self._saved() if path > self.path(state.step)]:
            place = set_aside(self._folder, later)
            note(f"A checkpoint is damaged, so the run goes back to step {state.step}. See {place}")
        return state

    def save(self, state: RunState, weights: dict[str, Tensor], optimizer: dict[str, Any]) -> None:
        remove_partial(self._folder)
        with atomically(self.path(state.step)) as partial:
            partial.mkdir()
            try:
                save_file({k: v.contiguous() for k, v in weights.items()}, partial / _WEIGHTS)
                if optimizer:
                    torch.save(optimizer, partial / _OPTIMIZER)
            except (SafetensorError, RuntimeError) as error:
                raise UserError(
                    f"Cannot write to {self._folder}. Is the disk full? ({error})"
                ) from None
            write_record(partial / _SIZES, {f.name: f.stat().st_size for f in partial.iterdir()})
            write_record(partial / _STATE, asdict(state))
        self._prune(state, resumable=2)

    def update(self, state: RunState) -> None:
        """Rewrite the latest checkpoint's state, to record the result of its validation."""
        write_record(self.path(state.step) / _STATE, asdict(state))

    def tidy(self, state: RunState) -> None:
        """Keep only the weights of the best and the last checkpoints, once the model is written."""
        self._prune(state, resumable=0)

    def _saved(self) -> list[Path]:
        return sorted(self._folder.glob("step-*"))

    def _prune(self, state: RunState, resumable: int) -> None:
        saved = self._saved()
        whole = saved[-resumable:] if resumable else []
        best = {self.path(v.step) for v in state.best(self._keep_best)} | {saved[-1]}
        for path in set(saved) - set(whole):
            remove(path / _OPTIMIZER if path in best else path)

    def _resumable(self, folder: Path) -> RunState | None:
        try:
            state = RunState(**read_record(folder / _STATE))
            state.validations = [Validation(*values) for values in state.validations]
            needed = [self.path(v.step) / _WEIGHTS for v in state.best(self._keep_best)]
            needed += [folder / name for name in read_record(folder / _SIZES) if not state.finished]
            sizes = (read_record(file.with_name(_SIZES))[file.name] for file in needed)
            return state if [file.stat().st_size for file in needed] == list(sizes) else None
        except (DamagedRecord, FileNotFoundError):
            return None

    def optimizer(self, step: int) -> dict[str, Any]:
        return dict(torch.load(self.path(step) / _OPTIMIZER, map_location="cpu", weights_only=True))

    def weights(self, steps: Sequence[int]) -> dict[str, Tensor]:
        return average([self.path(step) for step in steps])


def average(checkpoints: Sequence[Path]) -> dict[str, Tensor]:
    """Average the weights of checkpoints. Integer tensors (counters) come from the first."""
    mean = load_file(checkpoints[0] / _WEIGHTS)
    for count, folder in enumerate(checkpoints[1:], 2):
        for name, tensor in load_file(folder / _WEIGHTS).items():
            if tensor.is_floating_point():
                mean[name] = mean[name].lerp(tensor, 1 / count)
    return mean
