"""The optimiser step, whose result does not depend on the split into micro-batches and ranks."""

from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor

from asrtune.decoding.device import compute_dtype
from asrtune.models.lora import adapter_casting
from asrtune.models.ops import fused
from asrtune.training import distributed
from asrtune.training.graphs import PassGraphs, can_replay

if TYPE_CHECKING:
    from asrtune.config import TrainConfig
    from asrtune.models.base import AsrModel, Batch


class Updater:
    def __init__(
        self,
        model: "AsrModel",
        accelerator: Accelerator,
        config: "TrainConfig",
        uses_every_weight: bool = False,
    ) -> None:
        """`uses_every_weight` promises that each pass gives every trained weight a gradient."""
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
        self._sharded = config.shard_optimizer and distributed.world_size() > 1
        make = torch.optim.AdamW
        if self._sharded:
            from torch.distributed.optim import ZeroRedundancyOptimizer

            make = partial(ZeroRedundancyOptimizer, optimizer_class=make)  # type: ignore[assignment]
        optimizer = make(
            groups,
            lr=self.peak_lr,
            betas=config.betas,
            eps=config.epsilon,
            weight_decay=config.weight_decay,
            fused=True,
        )
        self._adamw = getattr(optimizer, "optim", optimizer)
        self._casting = adapter_casting(model, compute_dtype(accelerator))
        self._fusing = fused if config.compile else nullcontext
        if distributed.world_size() > 1:  # finding unused weights costs a graph traversal per step
            accelerator.ddp_handler.find_unused_parameters = not uses_every_weight
        self._model, self._optimizer = accelerator.prepare(
            model, optimizer, device_placement=[True, False]
        )
        # No CUDA graphs with DDP or activation checkpointing, whose backward passes run Python.
        is_plain = distributed.world_size() == 1 and not model.activation_checkpointing
        replays = is_plain and can_replay(accelerator.device, compute_dtype(accelerator))
        self._graphs = PassGraphs(self._pass) if replays and config.cuda_graphs else None

    def step(self, micro_batches: list["Batch"], lr: float) -> Tensor:
        """Take one optimiser step, and return the loss per target and the gradient's norm.

        A non-finite step changes nothing. A batch with no targets only keeps an idle rank in sync.
        Nothing here reads a value from the device, so the host can run ahead of it.
        """
        accelerator, device = self._accelerator, self._accelerator.device
        mine = sum(batch.targets for batch in micro_batches)
        targets, loss = (
            distributed.all_reduce(torch.full((), mine, device=device)),
            torch.zeros((), device=device),
        )
        self._model.train()
        for batch in micro_batches:
            inputs = send_to_device(batch.inputs, device, non_blocking=True)
            is_last = batch is micro_batches[-1]
            with nullcontext() if is_last else accelerator.no_sync(self._model):
                weight = bool(batch.targets) / targets
                part = self._replayed(inputs, weight)
                loss += self._pass(inputs, weight) if part is None else part
        norm = accelerator.clip_grad_norm_(self._parameters, self._max_grad_norm)
        if not accelerator.scaler:  # in fp16, the scaler makes fused AdamW skip in the same way
            self._adamw.found_inf = norm.isfinite().logical_not().float()  # type: ignore[union-attr]
        for group in self._optimizer.param_groups:
            group["lr"] = lr * group.get("scale", 1)
        self._optimizer.step()
        self._optimizer.zero_grad(set_to_none=not self._graphs)
        return torch.stack([distributed.all_reduce(loss), norm])

    def _pass(self, inputs: Any, weight: Tensor) -> Tensor:
        """Compute a micro-batch's weighted loss, accumulate its gradients, and return the loss."""
        with self._fusing(), self._casting():
            part: Tensor = self._model(inputs) * weight
            self._accelerator.backward(part * distributed.world_size())  # DDP takes the mean
        return part.detach()

    def _replayed(self, inputs: Any, weight: Tensor) -> Tensor | None:
        """Run `_pass` as a CUDA graph. If that cannot be done, return None and try no more."""
        if not self._graphs:
            return None
        with self._accelerator.autocast():
            fixed = self._model.in_fixed_shapes(inputs)
        if fixed is None or (part := self._graphs(fixed, weight)) is None:
            self._graphs = None
            return None
        return part

    def state_dict(self) -> dict[str, Any]:
        """Return the full state on rank 0, else {}. Ranks and sharding do not change its form."""
        if self._sharded:
            self._optimizer.optimizer.consolidate_state_dict()
        if distributed.rank():
            return {}
        scaler = self._accelerator.scaler
        return {"optimizer": self._optimizer.state_dict(), "scaler": scaler and scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        # The sharded optimiser leaves these counters on the CPU, where fused AdamW cannot use them.
        for parameter, moments in self._adamw.state.items():
            moments["step"] = moments["step"].to(parameter.device)
        if self._accelerator.scaler and state["scaler"]:
            self._accelerator.scaler.load_state_dict(state["scaler"])
