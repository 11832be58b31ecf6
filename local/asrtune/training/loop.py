"""The training loop."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from asrtune.config import TrainConfig
from asrtune.decoding.device import out_of_memory_remedy
from asrtune.errors import UserError
from asrtune.models.recogniser import Batch, Recogniser
from asrtune.progress import Meter, note
from asrtune.training.checkpoints import Checkpoints, RunState
from asrtune.training.render import Steps
from asrtune.training.schedule import Schedule
from asrtune.training.validation import Validator, as_validation, checking_fit, in_words
from asrtune.training.weights import changing_weights, set_weights

_MAX_BAD_STEPS = 5  # in a row
_GPU_WORKERS = 4


class Updater:
    """One optimiser step, the same however it is cut into micro-batches."""

    def __init__(self, model: Recogniser, accelerator: Accelerator, config: TrainConfig) -> None:
        self._accelerator, self._max_grad_norm = accelerator, config.max_grad_norm
        self.peak_lr = model.peak_lr(config)
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        fresh = set(model.fresh_parameters())
        old = [p for p in self._parameters if p not in fresh]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in old if p.ndim > 1]},
            {"params": [p for p in old if p.ndim <= 1], "weight_decay": 0.0},
        ]
        if new := [p for p in self._parameters if p in fresh]:
            groups.append(
                {"params": new, "weight_decay": 0.0, "scale": config.head_lr / self.peak_lr}
            )
        optimizer = torch.optim.AdamW(
            groups, self.peak_lr, config.betas, config.epsilon, config.weight_decay, fused=True
        )
        self._model, self._optimizer = accelerator.prepare(model, optimizer)

    def step(self, micro_batches: list[Batch], lr: float) -> tuple[float, float]:
        """Return the loss per target and the gradient's norm. A non-finite step changes nothing."""
        accelerator = self._accelerator
        targets = sum(batch.targets for batch in micro_batches)
        loss = torch.zeros((), device=accelerator.device)
        self._model.train()
        for batch in micro_batches:
            inputs = send_to_device(batch.inputs, accelerator.device, non_blocking=True)
            share = self._model(inputs) / targets
            accelerator.backward(share)
            loss += share.detach()
        norm = accelerator.clip_grad_norm_(self._parameters, self._max_grad_norm)
        mean_loss, grad_norm = torch.stack([loss, norm]).tolist()
        # In fp16 the scaler skips a bad step itself, and must see it to lower its scale.
        if math.isfinite(grad_norm) or accelerator.scaler:
            for group in self._optimizer.param_groups:
                group["lr"] = lr * group.get("scale", 1)
            self._optimizer.step()
        self._optimizer.zero_grad()
        return mean_loss, grad_norm

    def state_dict(self) -> dict[str, Any]:
        scaler = self._accelerator.scaler
        return {"optimizer": self._optimizer.state_dict(), "scaler": scaler and scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        if self._accelerator.scaler and state["scaler"]:
            self._accelerator.scaler.load_state_dict(state["scaler"])


class Loop:
    """Trains until the schedule ends or validation stops improving, and leaves checkpoints."""

    def __init__(
        self,
        validator: Validator,
        config: TrainConfig,
        schedule: Schedule,
        checkpoints: Checkpoints,
    ) -> None:
        self._model = validator.transcriber.model
        self._accelerator = validator.transcriber.accelerator
        self._validator, self._config = validator, config
        self._schedule, self._checkpoints = schedule, checkpoints
        self._updater = Updater(self._model, self._accelerator, config)
        self._state = checkpoints.latest()
        self._bad_steps = 0

    def run(self, steps: Steps, curves: Path, on_step: Callable[[int, float], None]) -> RunState:
        """`on_step` is told the number of each step, and the seconds it took."""
        state, schedule = self._state, self._schedule
        self._resume()
        meter = Meter("training", schedule.steps, state.step)
        saved_at = started = time.monotonic()
        with (
            closing(SummaryWriter(curves, purge_step=state.step + 1)) as board,
            out_of_memory_remedy("--set micro_batch_seconds=30 --set activation_checkpointing=yes"),
        ):
            for micro_batches in self._loader(steps):
                self._train(micro_batches, board)
                seconds = time.monotonic() - started
                state.step_seconds += seconds
                on_step(state.step - 1, seconds)
                meter.advance()
                state.finished = state.step == schedule.steps
                # After a bad step the weights are in doubt, and worth no checkpoint.
                sound = not self._bad_steps
                due = state.finished or (sound and state.step % schedule.validate_every == 0)
                if due:
                    self._validate(board)
                minutes = (time.monotonic() - saved_at) / 60
                if due or (sound and minutes >= self._config.checkpoint_minutes):
                    weights = changing_weights(self._model)
                    self._checkpoints.save(state, weights, self._updater.state_dict())
                    saved_at = time.monotonic()
                if state.finished:
                    break
                started = time.monotonic()
        return state

    def _resume(self) -> None:
        if step := self._state.step:
            set_weights(self._model, self._checkpoints.weights([step]))
            self._updater.load_state_dict(self._checkpoints.optimizer(step))
            self._state.resumed_from_step = step
            note(f"Resuming from step {step}.")

    def _loader(self, steps: Steps) -> DataLoader[list[Batch]]:
        on_gpu, workers = self._accelerator.device.type == "cuda", self._config.workers
        if workers is None:  # on a CPU they would only take cores from the model
            workers = min(_GPU_WORKERS, torch.get_num_threads()) if on_gpu else 0
        return DataLoader(
            steps,
            batch_size=None,
            sampler=range(self._state.step, self._schedule.steps),
            num_workers=workers,
            pin_memory=on_gpu,
            multiprocessing_context="fork" if workers else None,  # the model is never pickled
        )

    def _train(self, micro_batches: list[Batch], board: SummaryWriter) -> None:
        state = self._state
        # Dropout then depends on the step alone, so there is no generator state to save.
        torch.manual_seed((self._config.seed * 1_000_003 + state.step) % 2**63)
        lr = self._updater.peak_lr * self._schedule.lr_share(state.step)
        loss, grad_norm = self._updater.step(micro_batches, lr)
        state.step += 1
        for name, value in {"loss": loss, "grad_norm": grad_norm, "lr": lr}.items():
            board.add_scalar(f"train/{name}", value, state.step)

        # An overflowing gradient is routine while the fp16 scaler finds its level.
        good = math.isfinite(loss if self._accelerator.scaler else loss + grad_norm)
        self._bad_steps = 0 if good else self._bad_steps + 1
        if self._bad_steps >= (2 if state.step == self._schedule.steps else _MAX_BAD_STEPS):
            good_step = self._checkpoints.latest().step
            kept = self._checkpoints.path(good_step) if good_step else "none yet"
            raise UserError(
                f"The loss has not been finite since step {state.step - self._bad_steps + 1}. "
                f"Last good checkpoint: {kept}.\n"
                f"Try a rate below --set lr={self._updater.peak_lr:g}, or --set precision=fp32."
            )

    def _validate(self, board: SummaryWriter) -> None:
        state = self._state
        result = self._validator.run(checking_fit(self._config, self._model.labeller))
        state.validations.append(as_validation(state.step, result))
        for metric in ("wer", "cer"):
            board.add_scalar(f"valid/{metric}", result.total.rate(metric), state.step)
        epoch = state.step / self._schedule.steps_per_epoch
        note(f"Epoch {epoch:.3g}, step {state.step}: validation {in_words(result)}")
        patience = self._config.patience
        if patience and state.validations_without_gain >= patience and not state.finished:
            state.finished = True
            note(f"Stopping early: no gain in the last {patience} validations.")
