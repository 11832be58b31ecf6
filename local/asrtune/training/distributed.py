"""Collective operations of a run's ranks. Every rank must make the same calls, in order.

Only rank 0 looks for files and writes them, since a shared disk may show the others an
older state. With a single rank, all of this costs nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from asrtune.training.signals import PATIENCE_SECONDS, Stopped


@contextmanager
def process_group(meeting: Path, number: int, count: int, on_gpu: bool) -> Iterator[None]:
    """Join the process group. `meeting` is a new rendezvous file on a disk that all ranks share."""
    backend, patience = "nccl" if on_gpu else "gloo", timedelta(seconds=PATIENCE_SECONDS)
    store = dist.FileStore(str(meeting))  # type: ignore[attr-defined]
    store.set_timeout(patience)
    dist.init_process_group(backend, timeout=patience, world_size=count, rank=number, store=store)
    with suppress(Stopped):
        yield
    dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def on_rank_zero[Item](work: Callable[[], Item]) -> Item:
    """Run `work` on rank 0 while the others wait, and return its result on every rank."""
    result: list[Any] = [None if rank() else work()]
    if world_size() > 1:
        dist.broadcast_object_list(result)
    return result[0]  # type: ignore[no-any-return]


def all_gather[Item](mine: Mapping[str, Item]) -> dict[str, Item]:
    parts = [mine] * world_size()
    if world_size() > 1:
        dist.all_gather_object(parts, mine)
    return {key: value for part in parts for key, value in part.items()}


def all_reduce(values: Tensor) -> Tensor:
    if world_size() > 1:
        dist.all_reduce(values)
    return values


def all_reduce_ints(*values: int) -> list[int]:
    if world_size() == 1:
        return list(values)
    device = "cuda" if dist.get_backend() == "nccl" else "cpu"
    return all_reduce(torch.tensor(values, dtype=torch.long, device=device)).tolist()


def broadcast(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` on every rank with the values of rank 0."""
    for tensor in tensors if world_size() > 1 else ():
        dist.broadcast(tensor, 0)
