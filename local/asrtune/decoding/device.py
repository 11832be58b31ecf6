"""Where a model runs, and in which precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from asrtune.errors import UserError


def start_accelerator(use_gpu: bool, precision: str = "auto") -> Accelerator:
    if use_gpu and not torch.cuda.is_available():
        raise UserError(
            f"torch {torch.__version__} finds no GPU that it can use. "
            "Install a build that suits the driver (docs/install.md), or use the CPU: "
            "--ngpu 0, or to transcribe, --device cpu."
        )
    if precision == "auto" and use_gpu:
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    elif precision == "auto":
        precision = cpu_precision()
    if precision == "fp16" and not use_gpu:
        raise UserError("precision: fp16 needs a GPU. Use auto, fp32 or bf16.")
    if not use_gpu:
        use_fastest_matmul()
    mixed = precision if precision in ("bf16", "fp16") else "no"
    # LayerDrop leaves weights unused. Buffers are made equal when they are needed.
    ddp = DistributedDataParallelKwargs(
        find_unused_parameters=True, broadcast_buffers=False, gradient_as_bucket_view=True
    )
    return Accelerator(cpu=not use_gpu, mixed_precision=mixed, kwargs_handlers=[ddp])


def cpu_precision() -> str:
    """To train in. A CPU with no instructions for bf16 is far slower in it."""
    return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


def use_fastest_matmul() -> None:
    """On AMD's CPUs, MKL leaves AVX-512 unused, and oneDNN multiplies over twice as fast.

    Allowing bf16 is torch's only way to choose oneDNN. Without AMX that still computes in fp32.
    """
    cpu = torch.cpu.get_capabilities()
    if "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_bf16") and not cpu.get("amx_bf16"):
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # type: ignore[attr-defined]


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return int(psutil.virtual_memory().available)


@contextmanager
def out_of_memory_remedy(overrides: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise UserError(f"The GPU ran out of memory. Run again with {overrides}.") from None
