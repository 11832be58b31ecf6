"""Casting to half precision once, where autocast would do it again for every use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor, nn

_backends: list[str] = []  # not for each thread, since a GPU's backward pass has its own


def halved(x: Tensor) -> Tensor:
    """Return `x` in autocast's type, or as it is where autocast is off."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


@contextmanager
def plain_linear_layers(network: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Within this, each linear layer has its adapter merged and its weights in `dtype`.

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
    """Copy whole numbers to the device. `torch.tensor(values, device=device)` would wait."""
    return torch.tensor(values, dtype=torch.long).to(device, non_blocking=True)


def first_of_each(counts: Sequence[int], length: int, device: torch.device) -> Tensor:
    """Return a mask with a row of `length` for each count, in which the first so many are true."""
    return torch.arange(length, device=device) < upload(counts, device)[:, None]


@contextmanager
def fused(backend: str = "inductor") -> Iterator[None]:
    _backends.append(backend)
    try:
        yield
    finally:
        _backends.pop()


def fusible[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    @cache
    def compiled(backend: str) -> Callable[Arguments, Result]:
        return torch.compile(function, backend=backend, dynamic=True)

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return (compiled(_backends[-1]) if _backends else function)(*args, **kwargs)

    return call
