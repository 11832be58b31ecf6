"""Checking that the installed torch can use the GPUs, and saying how to fix it if it cannot.

python3 -m asrtune.decoding.gpu takes a training step on each GPU, and prints a JSON line for each.
"""

import json
import re
import shlex
import sys
import warnings
from collections.abc import Sequence

import torch
from torch import nn

from asrtune.errors import UserError

_FOR_OLD_CARDS, _FOR_NEW_CARDS = "cu126", "cu130"  # builds of torch
_OLD_CARDS = range(50, 100)  # the compute capabilities, times ten, that _FOR_OLD_CARDS supports
_OLDEST_DRIVER = 12_000  # the oldest driver that runs that build, in CUDA's numbering
_USE_THE_CPU = "To use the CPU instead, give --ngpu 0, or to transcribe, --device cpu."


def require_gpus(count: int = 1) -> None:
    """Raise a `UserError` unless torch finds `count` GPUs, and has kernels for them."""
    if not (fault := _driver_fault()) and (found := torch.cuda.device_count()) < count:
        fault = f"--ngpu is {count}, but torch finds {found} GPUs on this machine."
    if fault := fault or next(filter(None, map(_kernel_fault, range(count))), ""):
        raise UserError(f"{fault}\n{_USE_THE_CPU}")


def half_precision() -> str:
    """Return the best 16-bit precision for the current GPU. Older GPUs only emulate bf16."""
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def _driver_fault() -> str:
    """Return why torch finds no GPU, or "" if it finds one."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        if torch.cuda.is_available():
            return ""
    name = f"torch {torch.__version__}"
    if not torch.version.cuda:
        return f"{name} is a build for CPUs only. For one that uses GPUs, run:\n{_install('auto')}"
    said = " ".join(str(warning.message) for warning in caught)
    if not (old := re.search(r"too old \(found version (\d+)\)", said)):
        cause = said.partition(" (Triggered")[0] or "there is no NVIDIA driver, or no visible card"
        return f"{name} finds no GPU: {cause.rstrip('.')}. See what nvidia-smi says."
    driver = int(old[1])
    fault = (
        f"The NVIDIA driver is too old for {name}: it supports CUDA {driver // 1000}."
        f"{driver % 1000 // 10}, and this torch needs {torch.version.cuda}. Update the driver"
    )
    if driver < _OLDEST_DRIVER:
        return f"{fault}; no current torch runs on this one."
    return f"{fault}, or install a torch that suits it:\n{_install(_FOR_OLD_CARDS)}"


def _kernel_fault(index: int) -> str:
    """Return a message if torch has no kernels for a GPU (it still calls it available), or ""."""
    with warnings.catch_warnings(action="ignore"):  # torch warns of this same fault
        card, built = torch.cuda.get_device_properties(index), torch.cuda.get_arch_list()
    capability = 10 * card.major + card.minor
    if not torch.version.cuda or any(_runs_on(capability, code) for code in built):
        return ""
    fault = (
        f"torch {torch.__version__} has no kernels for the {card.name}, whose compute capability "
        f"is {card.major}.{card.minor}."
    )
    if capability < _OLD_CARDS.start:
        return f"{fault} No current torch has."
    build = _FOR_OLD_CARDS if capability in _OLD_CARDS else _FOR_NEW_CARDS
    return f"{fault} For a build that has, run:\n{_install(build)}"


def _runs_on(capability: int, code: str) -> bool:
    """Return whether `code` runs: sm_80 does on later cards of its generation, PTX on any later."""
    kind, _, number = code.partition("_")
    made_for = int(number.rstrip("af"))
    return made_for <= capability and (kind == "compute" or made_for // 10 == capability // 10)


def _install(build: str) -> str:
    python = shlex.quote(sys.executable)
    options = f"--torch-backend {build} --reinstall-package torch --reinstall-package torchaudio"
    return f"  {python} -m pip install uv && {python} -m uv pip install {options} torch torchaudio"


def _step_fault(index: int) -> str:
    """Train a small model for a step with a real run's kinds of kernel. Return a fault, or ""."""
    torch.cuda.set_device(index)
    device = torch.device("cuda", index)
    dtype = torch.bfloat16 if half_precision() == "bf16" else torch.float16
    try:
        conv = nn.Conv1d(65, 64, 3).to(device)
        layer = nn.TransformerEncoderLayer(64, 2, 64, dropout=0, batch_first=True).to(device)
        optimizer = torch.optim.AdamW([*conv.parameters(), *layer.parameters()], fused=True)
        audio, taper = torch.randn(2, 4000, device=device), torch.ones(128, device=device)
        features = torch.stft(audio, 128, window=taper, return_complex=True).abs()
        before = conv.weight.detach().clone()
        with torch.autocast("cuda", dtype):
            loss = layer(conv(features).mT)[..., 0].float().square().mean()
        loss.backward()
        optimizer.step()
        if conv.weight.isfinite().all() and not torch.equal(conv.weight, before):
            return ""
    except RuntimeError as error:
        return f"A training step failed: {str(error).splitlines()[0]}"
    return "A training step gave wrong values. The card or its driver is faulty."


def _findings() -> Sequence[tuple[str, str, str]]:
    """Return each GPU's label for the report, its description, and its fault or ""."""
    if fault := _driver_fault():
        return [("GPU", "", fault)]
    found = []
    for n in range(torch.cuda.device_count()):
        fault = _kernel_fault(n) or _step_fault(n)
        card = torch.cuda.get_device_properties(n)
        about = f"{card.name}, {card.total_memory / 1e9:.0f} GB"
        found.append((f"GPU {n}", f"{about}; took a training step in {half_precision()}", fault))
    return found


if __name__ == "__main__":
    for finding in _findings():
        print(json.dumps(finding))
