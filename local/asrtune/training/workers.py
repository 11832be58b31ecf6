"""DataLoader workers that build the batches of coming steps while the GPU trains."""

import os
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

from asrtune.models.base import Batch
from asrtune.progress import note
from asrtune.training.loader import StepDataset
from asrtune.training.signals import SIGNALS, ignore_signals

_SHARED_MEMORY = Path("/dev/shm")
_GPU_WORKERS = 4
_STEPS_AHEAD = 2  # for each worker
_SIZE_MARGIN = 2  # steps differ in size, and only one is measured


def load_steps(
    steps: StepDataset, numbers: range, workers: int | None, device: torch.device
) -> Iterator[list[Batch]]:
    """Return the micro-batches of each step in `numbers`. `workers=None` picks a worker count."""
    on_gpu = device.type == "cuda"
    if workers is None:  # on a CPU they would only take cores from the model
        workers = min(_GPU_WORKERS, torch.get_num_threads()) if on_gpu else 0
    if workers := min(workers, len(numbers)):
        workers = _fit_shared_memory(workers, steps[numbers[0]])
    loader = DataLoader(
        steps,
        batch_size=None,
        sampler=numbers,
        num_workers=workers,
        prefetch_factor=_STEPS_AHEAD if workers else None,
        pin_memory=on_gpu,
        worker_init_fn=ignore_signals,
        # A fork would copy locks that this process's other threads hold, and could hang on them.
        multiprocessing_context="spawn" if workers else None,
    )
    # The workers inherit this mask, so that a signal cannot end one while it is still starting.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        return iter(loader)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _fit_shared_memory(workers: int, step: list[Batch]) -> int:
    """Limit the workers to what shared memory holds, since they crash or hang when it is full."""
    if not _SHARED_MEMORY.is_dir():
        return workers
    size = sum(leaf.nbytes for leaf in tree_leaves(step) if isinstance(leaf, torch.Tensor))
    ranks_on_node = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    each = _SIZE_MARGIN * (_STEPS_AHEAD + 1) * size * ranks_on_node
    free = shutil.disk_usage(_SHARED_MEMORY).free
    if (fitting := free // each) < workers:
        note(
            f"{_SHARED_MEMORY} has {free / 1e6:.0f} MB free, so {fitting} workers load audio, "
            f"not {workers}. That may be slower. In Docker, add --shm-size "
            f"{workers * each // 2**30 + 1}g."
        )
    return min(workers, fitting)
