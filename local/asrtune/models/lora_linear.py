"""A faster subclass of PEFT's LoRA layer, with the same weights under the same names.

PEFT's layer runs 16 operators forward and backward: four cast the adapter and four only scale or
add. A large GPU finishes these sooner than Python launches them. This layer runs eight.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import peft
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from asrtune.models.ops import autocast_input

ADAPTER = "default"


class LoraLinear(peft.tuners.lora.Linear):
    factors: tuple[Tensor, Tensor] | None = None  # A and scaled B, set inside `cast_together`

    def forward(self, x: Tensor) -> Tensor:
        base = self.base_layer
        if base.weight.requires_grad or isinstance(self.lora_dropout[ADAPTER], nn.Dropout):
            stock: Tensor = super().forward(x)
            return stock
        down, up = self.factors or (self.down, self.up * self.scaling[ADAPTER])
        bias = None if base.bias is None else autocast_input(base.bias)
        rows = x if x.ndim == 2 else x.flatten(0, -2)
        output: Tensor = _AdaptedProduct.apply(
            *map(autocast_input, (rows, base.weight, down, up)), bias
        )
        return output if x.ndim == 2 else output.unflatten(0, x.shape[:-1])

    @property
    def down(self) -> Tensor:
        weight: Tensor = self.lora_A[ADAPTER].weight
        return weight

    @property
    def up(self) -> Tensor:
        weight: Tensor = self.lora_B[ADAPTER].weight
        return weight

    def merged_weight(self) -> Tensor:
        """Return a new weight that includes the adapter, computed in fp32."""
        with torch.autocast(self.up.device.type, enabled=False):
            weight: Tensor = self.base_layer.weight.float()
            return weight.addmm(self.up, self.down, alpha=self.scaling[ADAPTER])


class _AdaptedProduct(torch.autograd.Function):
    """Computes `x @ (weight + up @ down).T + bias` for a frozen weight, using fused adds."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, down: Tensor, up: Tensor, bias: Tensor | None
    ) -> Tensor:
        low = linear(x, down)
        context.save_for_backward(x, weight, down, up, low)
        return linear(x, weight, bias).addmm_(low, up.T)

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, down, up, low = context.saved_tensors
        needs_x, _, needs_down, needs_up, _ = context.needs_input_grad
        of_low = outer @ up
        of_x = (outer @ weight).addmm_(of_low, down) if needs_x else None
        of_down = of_low.T @ x if needs_down else None
        return of_x, None, of_down, outer.T @ low if needs_up else None, None


@contextmanager
def cast_together(layers: Sequence[LoraLinear], dtype: torch.dtype) -> Iterator[None]:
    """Scale and cast all adapters in a few operators, for one forward and backward pass."""
    alike = defaultdict(list)
    for layer in layers:  # stack frozen adapters separately, or they would need gradients
        trained = layer.down.requires_grad, layer.up.requires_grad
        alike[layer.weight.shape, layer.scaling[ADAPTER], trained].append(layer)
    try:
        for (_, scale, _), group in alike.items():
            downs = torch.stack([layer.down for layer in group]).to(dtype)
            ups = (torch.stack([layer.up for layer in group]) * scale).to(dtype)
            for layer, down, up in zip(group, downs.unbind(), ups.unbind(), strict=True):
                layer.factors = down, up
        yield
    finally:
        for layer in layers:
            layer.factors = None
