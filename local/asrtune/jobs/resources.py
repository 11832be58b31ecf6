"""Finding the available cores and GPUs, and balancing work across jobs."""

import heapq
import os
import shutil
import subprocess
from collections.abc import Sequence

NO_DRIVER = "no NVIDIA GPU was found"


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_count() -> int:
    """Return this process's thread count: the share that a launcher gave it, or every core."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() and int(asked) else core_count()


def visible_gpus() -> list[str]:
    """Return the NVIDIA GPUs that jobs may use, named as in CUDA_VISIBLE_DEVICES."""
    return _find_gpus()[0]


def why_no_gpu() -> str:
    """Return the reason why `visible_gpus` is empty."""
    return _find_gpus()[1]


def _find_gpus() -> tuple[list[str], str]:
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name for name in chosen.split(",") if name not in ("", "-1")]
        return names, "CUDA_VISIBLE_DEVICES names no GPU"
    if not shutil.which("nvidia-smi"):
        return [], NO_DRIVER
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    if answer.returncode:
        said = " ".join((answer.stdout + answer.stderr).split()).rstrip(".")
        return [], f"nvidia-smi fails, so no GPU can be used ({said})"
    return answer.stdout.split(), "nvidia-smi lists no GPU"


def balance_shards(costs: Sequence[float], count: int) -> list[list[int]]:
    """Split indices into `count` shards of similar cost. The costliest left joins the lightest."""
    shards: list[list[int]] = [[] for _ in range(count)]
    loads = [(0.0, shard) for shard in range(count)]
    for n in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        load, shard = loads[0]
        shards[shard].append(n)
        heapq.heapreplace(loads, (load + costs[n], shard))
    return list(map(sorted, shards))
