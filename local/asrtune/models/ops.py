"""Tensor helpers that avoid repeated casts and device syncs, and opt-in `torch.compile`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor, nn

_backends: list[str] = []  # not thread-local, since a GPU's backward pass runs in another thread


def rounded_size(size: int, sizes_per_octave: int) -> int:
    """Round up to one of a few sizes, so that tensors come in few shapes."""
    step = max(2 ** size.bit_length() // (2 * sizes_per_octave), 1)
    return size + -size % step


def autocast_input(x: Tensor) -> Tensor:
    """Cast `x` to autocast's dtype, once for all its uses. Without autocast, return it as is."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


@contextmanager
def plain_linear_layers(network: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Temporarily merge the adapter of each linear layer, and cast its weights to `dtype`.

    Decoding calls every layer once for each token, and would otherwise repeat that work as often.
    The layers are replaced by copies and put back afterwards, so training can go on unchanged.
    """
    replaced = list(_layers_to_replace(network, dtype))
    try:
        for parent, name, layer in replaced:
            setattr(parent, name, _plain_copy(layer, dtype))
        yield
    finally:
        for parent, name, layer in replaced:
            setattr(parent, name, layer)


def _layers_to_replace(
    parent: nn.Module, dtype: torch.dtype
) -> Iterator[tuple[nn.Module, str, nn.Module]]:
    for name, child in parent.named_children():
        is_uncast = type(child) is nn.Linear and child.weight.dtype != dtype
        if is_uncast or hasattr(child, "merged_weight"):
            yield parent, name, child
        else:
            yield from _layers_to_replace(child, dtype)


@torch.no_grad()
def _plain_copy(layer: Any, dtype: torch.dtype) -> nn.Linear:
    weight = layer.weight if type(layer) is nn.Linear else layer.merged_weight()
    copy = nn.Linear(layer.in_features, layer.out_features, bias=False, device="meta")
    copy.weight = nn.Parameter(weight.to(dtype), requires_grad=False)
    if layer.bias is not None:
        copy.bias = nn.Parameter(layer.bias.to(dtype), requires_grad=False)
    return copy.eval()


def upload(values: Any, device: torch.device) -> Tensor:
    """Copy integers to the device without blocking, unlike `torch.tensor(values, device=...)`."""
    return torch.tensor(values, dtype=torch.long).to(device, non_blocking=True)


def length_mask(counts: Sequence[int], length: int, device: torch.device) -> Tensor:
    """Return a mask of shape (len(counts), length) whose row n starts with `counts[n]` trues."""
    return torch.arange(length, device=device) < upload(counts, device)[:, None]


@contextmanager
def fused(backend: str = "inductor") -> Iterator[None]:
    """Run the `fusible` functions through `torch.compile` inside this context."""
    _backends.append(backend)
    try:
        yield
    finally:
        _backends.pop()


def fusible[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Mark a function to be run through `torch.compile` inside `fused`, and eagerly outside."""

    @cache
    def compiled(backend: str) -> Callable[Arguments, Result]:
        return torch.compile(function, backend=backend, dynamic=True)

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return (compiled(_backends[-1]) if _backends else function)(*args, **kwargs)

    return call
