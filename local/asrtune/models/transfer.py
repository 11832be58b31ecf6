"""Making small tensors on a device, without waiting for the work that it has been given."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def upload(values: Any, device: torch.device) -> Tensor:
    """Copy whole numbers to the device. `torch.tensor(values, device=device)` would wait."""
    return torch.tensor(values, dtype=torch.long).to(device, non_blocking=True)


def first_of_each(counts: Sequence[int], length: int, device: torch.device) -> Tensor:
    """Return a mask with a row of `length` for each count, in which the first so many are true."""
    return torch.arange(length, device=device) < upload(counts, device)[:, None]
