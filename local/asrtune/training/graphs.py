"""Replaying forward and backward passes as CUDA graphs.

A large GPU finishes a pass's thousands of kernels sooner than Python launches them. A graph records
those launches once, and repeats them in one call. It reads and writes the same addresses each
time, so there is a graph for each shape of the inputs, and gradients must stay where they are.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


class _Graph(NamedTuple):
    launches: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


def can_replay(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether the device has FlashAttention in this precision, which fixed shapes need."""
    is_half_on_gpu = device.type == "cuda" and dtype != torch.float32
    return is_half_on_gpu and torch.cuda.get_device_capability(device) >= (8, 0)


class PassGraphs:
    def __init__(self, run_pass: Callable[..., Tensor]) -> None:
        """`run_pass` runs forward and backward, accumulates gradients, and returns its loss."""
        self._run_pass, self._is_warm = run_pass, False
        self._graphs: dict[Hashable, _Graph] = {}
        self._largest = 0

    def __call__(self, *inputs: Any) -> Tensor | None:
        """Run a pass. Return its loss, valid until the next call, or None if memory is short."""
        if not self._is_warm:  # libraries initialise in the first pass, so it cannot be recorded
            self._is_warm = True
            return self._run_pass(*inputs)
        leaves = tree_leaves(inputs)
        key = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        if key not in self._graphs and not self._add(key, inputs):
            self._graphs.clear()
            return None
        graph = self._graphs[key]
        pairs = list(zip(_tensors(inputs), graph.inputs, strict=True))
        for given, fixed in pairs:
            fixed.detach().copy_(given.detach())
        graph.launches.replay()
        for given, fixed in pairs:
            if given.requires_grad:
                given.backward(fixed.grad)
        return graph.output

    def _add(self, key: Hashable, inputs: Any) -> bool:
        """Record a graph, and return whether half of the memory is still free for validation."""
        # All graphs share one memory pool. A larger pass cannot reuse the blocks of smaller ones,
        # so those graphs are dropped, to be recorded again within its blocks.
        if (size := max(x.nbytes for x in _tensors(inputs))) > self._largest:
            self._largest = size
            self._graphs.clear()
        with suppress(torch.OutOfMemoryError):
            self._graphs[key] = self._record(inputs)
            return torch.cuda.mem_get_info()[0] > torch.cuda.memory_reserved()
        return False

    def _record(self, inputs: Any) -> _Graph:
        def fixed_copy(x: Tensor) -> Tensor:
            return x.detach().clone().requires_grad_(x.requires_grad)

        fixed, launches = tree_map_only(Tensor, fixed_copy, inputs), torch.cuda.CUDAGraph()
        pool = next((graph.launches.pool() for graph in self._graphs.values()), None)
        # The loader's thread goes on pinning memory meanwhile, which the default mode forbids.
        with torch.cuda.graph(launches, pool, capture_error_mode="thread_local"):
            output = self._run_pass(*fixed)
        return _Graph(launches, _tensors(fixed), output)


def _tensors(inputs: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(inputs) if isinstance(leaf, Tensor)]
