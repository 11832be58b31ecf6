"""Choosing the device that a model runs on, and its precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from asrtune.decoding.gpu import half_precision, require_gpus
from asrtune.errors import UserError


class DeviceSetup(NamedTuple):
    """Stands in for an `Accelerator` in decoding, as a process can have only one kind of those."""

    device: torch.device
    mixed_precision: str  # bf16, fp16 or no

    def autocast(self) -> torch.autocast:
        is_mixed = self.mixed_precision != "no"
        return torch.autocast(self.device.type, compute_dtype(self) if is_mixed else None, is_mixed)


def place(use_gpu: bool, precision: str = "auto") -> DeviceSetup:
    """Choose the device and precision, and configure torch's kernels for that device."""
    if use_gpu:
        require_gpus()
        # On an H100, torch prefers cuDNN's attention, which builds a plan for each new shape.
        torch.backends.cuda.enable_cudnn_sdp(False)
    if precision == "auto":
        precision = half_precision() if use_gpu else cpu_precision()
    if precision == "fp16" and not use_gpu:
        raise UserError("precision: fp16 needs a GPU. Use auto, fp32 or bf16.")
    if not use_gpu:
        use_fastest_matmul()
    return DeviceSetup(torch.device("cuda" if use_gpu else "cpu"), precision.replace("fp32", "no"))


def start_accelerator(use_gpu: bool, precision: str = "auto") -> Accelerator:
    mixed = place(use_gpu, precision).mixed_precision
    # Buffers are synchronised across ranks only when they are needed.
    ddp = DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True)
    return Accelerator(cpu=not use_gpu, mixed_precision=mixed, kwargs_handlers=[ddp])


def compute_dtype(accelerator: Accelerator | DeviceSetup) -> torch.dtype:
    """Return the type in which matrices are multiplied."""
    halves = {"bf16": torch.bfloat16, "fp16": torch.float16}
    return halves.get(accelerator.mixed_precision, torch.float32)


def cpu_precision() -> str:
    """Return the precision for CPU training. Without bf16 instructions, bf16 is far slower."""
    return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


def use_fastest_matmul() -> None:
    """Use oneDNN on AMD CPUs. It multiplies over twice as fast as MKL, which skips AVX-512 there.

    Allowing bf16 is torch's only way to choose oneDNN. Without AMX that still computes in fp32.
    """
    cpu = torch.cpu.get_capabilities()
    if "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_bf16") and not cpu.get("amx_bf16"):
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # type: ignore[attr-defined]


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return int(psutil.virtual_memory().available)


@contextmanager
def out_of_memory_remedy(overrides: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise UserError(f"The GPU ran out of memory. Run again with {overrides}.") from None
