"""What a run needs of the machine: memory and disk."""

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
from asrtune.models.recogniser import Recogniser
from asrtune.models.window import Segment, Window
from asrtune.progress import note
from asrtune.training.weights import changing_weights

_MAX_MICRO_BATCH_SECONDS = {"cpu": 60.0, "cuda": 960.0}  # a CPU gains nothing from more
_USABLE_MEMORY_SHARE = 0.6  # the rest is for what the backward pass and the allocator add
_PROBE_SECONDS = 4


def fit_memory(
    model: Recogniser, accelerator: Accelerator, config: TrainConfig, lang: str
) -> float:
    """The seconds of windows for one pass. Activations are recomputed if one will not fit."""
    full = model.labeller.window_seconds
    optimizer_bytes = 3 * _size(changing_weights(model).values())  # gradients and two moments
    usable = _USABLE_MEMORY_SHARE * (free_bytes(accelerator.device) - optimizer_bytes)
    fitting = usable / _activation_bytes_per_second(model, accelerator, lang)
    wanted = config.activation_checkpointing
    model.activation_checkpointing = fitting < full if wanted is None else wanted
    most = _MAX_MICRO_BATCH_SECONDS[accelerator.device.type]
    return config.micro_batch_seconds or min(max(fitting, full), most)


def check_disk(model: Recogniser, config: TrainConfig, folder: Path, saves: int) -> None:
    weights = _size(changing_weights(model).values())
    # The best ones, and the latest with its two moments, twice while its successor is written.
    needed = (min(config.keep_best, saves) + 6) * weights + _size(model.network.parameters())
    written = sum(file.stat().st_size for file in folder.glob("checkpoints/*/*"))
    free = shutil.disk_usage(folder).free + written
    note(f"Disk space: up to {needed / 1e9:.1f} GB, of {free / 1e9:.0f} GB free.")
    if needed > free:
        raise UserError(
            f"Too little disk space in {folder}. Free some, or use another --workdir, "
            "--method lora or --set keep_best=1."
        )


def _activation_bytes_per_second(model: Recogniser, accelerator: Accelerator, lang: str) -> float:
    """Measured on short windows, from what autograd keeps for the backward pass."""

    def kept_bytes(seconds: int) -> int:
        audio = np.ones(seconds * SAMPLE_RATE, np.float32)  # silence may be skipped
        window = Window(audio, (Segment(" ".join("a" * 6 * seconds), 0, seconds),), lang)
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
