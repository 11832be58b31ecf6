"""Fits the micro-batch size to the device's memory, and checks for enough disk space."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor

from asrtune.config import TrainConfig
from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.decoding.device import free_bytes
from asrtune.errors import UserError
from asrtune.models.base import AsrModel
from asrtune.models.window import TrainSegment, Window
from asrtune.progress import note
from asrtune.training import distributed
from asrtune.training.weights import changing_weights

_MAX_MICRO_BATCH_SECONDS = {"cpu": 60.0, "cuda": 960.0}  # a CPU gains nothing from more
# The rest is left for the backward pass, the allocator, and attention scores on a CPU.
_USABLE_MEMORY_SHARE = {"cpu": 0.4, "cuda": 0.6}
_PROBE_SECONDS = 4
_TRIED_ON = ("cuda",)  # on a CPU, too large a pass gets the process killed
_SHRINKING = 0.7
_TOKENS_PER_SECOND = 15  # at most, with a prompt


def fit_memory(model: AsrModel, accelerator: Accelerator, config: TrainConfig, lang: str) -> float:
    """Return the micro-batch size in seconds. Checkpoint activations if one window will not fit."""
    full = model.target_encoder.window_seconds
    weights = _size(changing_weights(model).values())
    optimizer_bytes = 2 * weights // (distributed.world_size() if config.shard_optimizer else 1)
    free = free_bytes(accelerator.device) - weights - optimizer_bytes
    usable = _USABLE_MEMORY_SHARE[accelerator.device.type] * free
    fitting = usable / _activation_bytes_per_second(model, accelerator, lang)
    wanted = config.activation_checkpointing
    model.activation_checkpointing = fitting < full if wanted is None else wanted
    seconds = min(max(fitting, full), _MAX_MICRO_BATCH_SECONDS[accelerator.device.type])
    if config.micro_batch_seconds or accelerator.device.type not in _TRIED_ON:
        return config.micro_batch_seconds or seconds
    while not _worst_pass_fits(model, accelerator, lang, int(seconds // full), optimizer_bytes):
        if seconds >= 2 * full:
            seconds = max(seconds * _SHRINKING, full)
        elif wanted is None and not model.activation_checkpointing:
            model.activation_checkpointing = True
        else:
            raise UserError(
                "The GPU has too little memory for one window. Use --method lora, a smaller "
                "--model, or --set shard_optimizer=yes on several GPUs."
            )
    return seconds // full * full


def uses_every_weight(model: AsrModel, accelerator: Accelerator, lang: str) -> bool:
    """Test whether a pass reaches all trained weights. Some architectures have unused ones."""
    if model.skips_layers:
        return False
    inputs = send_to_device(model.collate([_window(2, 2, lang)]).inputs, accelerator.device)
    with accelerator.autocast():
        loss = model.train()(inputs)
    trained = [p for p in model.parameters() if p.requires_grad]
    return all(g is not None for g in torch.autograd.grad(loss, trained, allow_unused=True))


def check_disk(model: AsrModel, config: TrainConfig, folder: Path, saves: int) -> None:
    weights = _size(changing_weights(model).values())
    # The best checkpoints, plus three with Adam's moments: the last two, and one being written.
    needed = (min(config.keep_best, saves) + 9) * weights + _size(model.network.parameters())
    written = sum(file.stat().st_size for file in folder.glob("checkpoints/**/step-*/*"))
    free = shutil.disk_usage(folder).free + written
    note(f"Disk space: up to {needed / 1e9:.1f} GB, of {free / 1e9:.0f} GB free.")
    if needed > free:
        raise UserError(
            f"Too little disk space in {folder}. Free some, or use another --workdir, "
            "--method lora or --set keep_best=1."
        )


def _worst_pass_fits(
    model: AsrModel, accelerator: Accelerator, lang: str, windows: int, reserved_bytes: int
) -> bool:
    """Test whether full windows of dense text fit, forward and backward, beside the optimiser."""
    target_encoder, full = model.target_encoder, model.target_encoder.window_seconds
    words = int(min(target_encoder.room(full), _TOKENS_PER_SECOND * full))
    needed = max(target_encoder.measure("a " * words, lang).needed, 1)  # an alphabet may lack "a"
    words = min(words, words * target_encoder.room(full) // needed)
    inputs = model.collate([_window(full, words, lang)] * windows).inputs
    buffers = [buffer.clone() for buffer in model.buffers()]
    try:
        reserve = torch.empty(reserved_bytes, dtype=torch.uint8, device=accelerator.device)
        for _ in range(2):  # the second pass runs beside the gradients of the first
            with accelerator.autocast():
                loss = model.train()(send_to_device(inputs, reserve.device))
            loss.backward()
    except torch.OutOfMemoryError:
        return False
    finally:
        model.eval().zero_grad()
        for buffer, before in zip(model.buffers(), buffers, strict=True):
            buffer.copy_(before)
    return True


def _window(seconds: float, words: int, lang: str) -> Window:
    audio = np.ones(round(seconds * SAMPLE_RATE), np.float32)  # silence may be skipped
    return Window(audio, (TrainSegment(" ".join("a" * words), 0, seconds),), lang)


def _activation_bytes_per_second(model: AsrModel, accelerator: Accelerator, lang: str) -> float:
    """Measure, on short windows, the bytes per second that autograd saves for the backward pass."""

    def kept_bytes(seconds: int) -> int:
        window = _window(seconds, 6 * seconds, lang)
        sizes: dict[int, int] = {}

        def record(tensor: Tensor) -> Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        inputs = send_to_device(model.collate([window]).inputs, accelerator.device)
        with torch.autograd.graph.saved_tensors_hooks(record, lambda t: t), accelerator.autocast():
            model(inputs)
        return sum(sizes.values())

    model.eval()
    # The difference of two lengths leaves out the weights, which autograd keeps too.
    return (kept_bytes(1 + _PROBE_SECONDS) - kept_bytes(1)) / _PROBE_SECONDS


def _size(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
