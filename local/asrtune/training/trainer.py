"""The training loop: optimiser steps, checkpoints, validation and early stopping."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from asrtune.config import TrainConfig
from asrtune.decoding.device import out_of_memory_remedy
from asrtune.errors import UserError
from asrtune.models.base import Batch
from asrtune.progress import Meter, note
from asrtune.training import distributed
from asrtune.training.checkpoints import Checkpoints, RunState
from asrtune.training.loader import StepDataset
from asrtune.training.schedule import Schedule
from asrtune.training.signals import Stop, Stopped
from asrtune.training.updater import Updater
from asrtune.training.validation import Validator, as_validation, describe, validation_padding
from asrtune.training.weights import changing_weights, set_weights
from asrtune.training.workers import load_steps

_MAX_BAD_STEPS = 5  # steps in a row that are not finite, at which training is aborted
_LEAST_LOSS_SCALE = 1e-4  # as in fairseq. torch's scaler has no floor, and could skip every step
_UNREAD_STEPS = {"cpu": 1, "cuda": 10}  # steps between reads of the loss, which block the host
_TIMED_STEPS = 5  # the first steps are always waited for, so that they can be timed
_RANK_STRIDE = 0x9E3779B9  # between the seeds of ranks; a CPU's generator uses only 32 bits

Plot = Callable[[str, float, int], None]  # logs a scalar, given its name, its value and the step


class Trainer:
    """Trains until the schedule ends or validation stops improving, and writes checkpoints.

    `WindowSampler` (sampler.py) plans each step, and `StepDataset` (loader.py) builds its batches.
    `Updater.step` (updater.py) computes the loss and updates the weights. At intervals, this class
    saves a checkpoint and has the `Validator` score it. After training, `validation.choose` picks
    the checkpoint, or the average of checkpoints, that becomes the model.
    """

    def __init__(
        self,
        validator: Validator,
        accelerator: Accelerator,
        config: TrainConfig,
        schedule: Schedule,
        checkpoints: Checkpoints,
        stop: Stop,
        uses_every_weight: bool,
    ) -> None:
        self._model = validator.runtime.model
        self._accelerator = accelerator
        self._validator, self._config = validator, config
        self._schedule, self._checkpoints = schedule, checkpoints
        self._updater = Updater(self._model, self._accelerator, config, uses_every_weight)
        self._state, self._stop = distributed.on_rank_zero(checkpoints.recover), stop
        self._state.new_languages = list(validator.new_languages)
        self._bad_steps = 0
        self._unread: list[tuple[int, float, Tensor]] = []  # step, lr, [loss, gradient norm]

    def run(
        self, steps: StepDataset, curves: Path, on_step: Callable[[int, float], None]
    ) -> RunState:
        """Train from the latest checkpoint on. `on_step` gets each step's number and seconds."""
        state, schedule = self._state, self._schedule
        self._resume()
        meter = Meter("training", schedule.steps, state.step)
        with (
            self._curves(curves) as plot,
            out_of_memory_remedy("--set micro_batch_seconds=30 --set activation_checkpointing=yes"),
            self._stop.deferred(),
        ):
            self._validate_if_due(plot)
            saved_at = started = time.monotonic()
            for micro_batches in () if state.finished else self._load(steps):
                self._train_step(micro_batches)
                is_late = time.monotonic() - saved_at >= 60 * self._config.checkpoint_minutes
                asked, late = self._agree(is_late)
                if asked or late or self._must_read():
                    self._read_losses(plot)
                seconds = time.monotonic() - started
                state.step_seconds += seconds
                on_step(state.step - 1, seconds)
                meter.advance()
                # After a step that was not finite, the weights may be corrupt: do not save them.
                if self._is_validation_due() or ((asked or late) and not self._bad_steps):
                    self._save()
                    saved_at = time.monotonic()
                if asked:
                    raise Stopped
                self._validate_if_due(plot)
                if state.finished:
                    break
                started = time.monotonic()
        if state.skipped_steps:
            note(
                f"{state.skipped_steps} of {state.step} steps were skipped, since their gradient "
                "was not finite. A few are usual in fp16."
            )
        return state

    @contextmanager
    def _curves(self, folder: Path) -> Iterator[Plot]:
        if distributed.rank():
            yield lambda name, value, step: None
            return
        with closing(SummaryWriter(folder, purge_step=self._state.step + 1)) as board:
            yield board.add_scalar

    def _save(self) -> None:
        is_last = self._state.step == self._schedule.steps
        optimizer = {} if is_last else self._updater.state_dict()
        weights = changing_weights(self._model)
        distributed.on_rank_zero(lambda: self._checkpoints.save(self._state, weights, optimizer))

    def _resume(self) -> None:
        if step := self._state.step:
            set_weights(self._model, self._checkpoints.weights([step]))
            if step < self._schedule.steps:
                self._updater.load_state_dict(self._checkpoints.optimizer(step))
            self._state.resumed_from_step = step
            note(f"Resuming from step {step}.")

    def _load(self, steps: StepDataset) -> Iterator[list[Batch]]:
        numbers = range(self._state.step, self._schedule.steps)
        return load_steps(steps, numbers, self._config.workers, self._accelerator.device)

    def _train_step(self, micro_batches: list[Batch]) -> None:
        state = self._state
        # Dropout then depends on the step alone, so there is no generator state to save.
        torch.manual_seed(
            (self._config.seed * 1_000_003 + state.step + distributed.rank() * _RANK_STRIDE) % 2**63
        )
        lr = self._updater.peak_lr * self._schedule.lr_share(state.step)
        outcome = self._updater.step(micro_batches, lr)
        state.step += 1
        self._unread.append((state.step, lr, outcome))

    def _agree(self, is_late: bool) -> list[int]:
        """Return whether any rank was asked to stop, and whether any is due a timed checkpoint."""
        # Ranks exchange this through their devices, so only on steps that wait for those anyway.
        if distributed.world_size() > 1 and not self._must_read():
            return [0, 0]
        return distributed.all_reduce_ints(self._stop.signal, is_late)

    def _must_read(self) -> bool:
        step = self._state.step
        return (
            len(self._unread) >= _UNREAD_STEPS[self._accelerator.device.type]
            or step - self._state.resumed_from_step <= _TIMED_STEPS
            or step % self._schedule.validate_every == 0
            or step == self._schedule.steps
        )

    def _read_losses(self, plot: Plot) -> None:
        unread, self._unread = self._unread, []
        for step, lr, outcome in unread:
            loss, grad_norm = outcome.tolist()
            for name, value in {"loss": loss, "grad_norm": grad_norm, "lr": lr}.items():
                plot(f"train/{name}", value, step)
            is_skipped = not math.isfinite(loss + grad_norm)
            self._state.skipped_steps += is_skipped
            # An overflowing gradient is routine while the fp16 scaler finds its level.
            is_good = math.isfinite(loss) if self._accelerator.scaler else not is_skipped
            self._count_bad_steps(step, is_good)
        if (scaler := self._accelerator.scaler) and scaler.get_scale() < _LEAST_LOSS_SCALE:
            raise UserError(
                "The gradient overflows fp16 however far the loss is scaled down, so steps are "
                f"skipped: {self._state.skipped_steps} of {self._state.step} so far.\n"
                f"Try a rate below --set lr={self._updater.peak_lr:g}, or --set precision=fp32."
            )

    def _count_bad_steps(self, step: int, is_good: bool) -> None:
        self._bad_steps = 0 if is_good else self._bad_steps + 1
        if self._bad_steps >= (2 if step == self._schedule.steps else _MAX_BAD_STEPS):
            good_step = self._checkpoints.latest().step
            kept = self._checkpoints.path(good_step) if good_step else "none yet"
            raise UserError(
                f"The loss has not been finite since step {step - self._bad_steps + 1}. "
                f"Last good checkpoint: {kept}.\n"
                f"Try a rate below --set lr={self._updater.peak_lr:g}, or --set precision=fp32."
            )

    def _is_validation_due(self) -> bool:
        step, done = self._state.step, [0, *(v.step for v in self._state.validations)]
        is_time = not self._bad_steps and step % self._schedule.validate_every == 0
        return step != done[-1] and (is_time or step == self._schedule.steps)

    def _validate_if_due(self, plot: Plot) -> None:
        """Validate if due. The step is already saved, so a signal may interrupt this at once."""
        if not self._is_validation_due():
            return
        state = self._state
        distributed.broadcast(self._model.network.buffers())
        with self._stop.deferred(False):
            result = self._validator.run(
                validation_padding(self._config, self._model.target_encoder)
            )
        state.finished = state.step == self._schedule.steps
        state.validations.append(as_validation(state.step, result))
        for metric in ("wer", "cer"):
            plot(f"valid/{metric}", result.total.rate(metric), state.step)
        epoch = state.step / self._schedule.steps_per_epoch
        note(f"Epoch {epoch:.3g}, step {state.step}: validation {describe(result)}")
        patience = self._config.patience
        if patience and state.validations_without_gain >= patience and not state.finished:
            state.finished = True
            note(f"Stopping early: no gain in the last {patience} validations.")
        distributed.on_rank_zero(lambda: self._checkpoints.update(state))
