"""Abridged windows: one second of frames that stands for all the silence up to 30 s.

Frames of padding differ only in their position. So the last second of an abridged window takes
positions spread evenly over the padding that is left out, and attention counts each of them once
for every frame that it stands for. The model then computes nearly what it would on the full
window, at the cost of a short one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from asrtune.models.window import ABRIDGED_SILENCE_SECONDS

_EDGE_SECONDS = 0.2  # the window's last frames draw much attention, so each stands only for itself


class Layout(NamedTuple):
    positions: Tensor  # (windows, frames)
    bias: Tensor  # (1, 1, 1, frames), added to the attention paid to each frame


def abridge(frames: int, full_frames: int, frame_seconds: float, phases: Sequence[float]) -> Layout:
    """Each window's phase, from 0 to 1, shifts the positions that are sampled."""
    silent, edge = (round(s / frame_seconds) for s in (ABRIDGED_SILENCE_SECONDS, _EDGE_SECONDS))
    first, count = frames - silent, silent - edge
    sampled = slice(first, first + count)
    stride = (full_frames - edge - first) / count
    positions = torch.arange(frames).repeat(len(phases), 1)
    steps = torch.arange(count) + torch.tensor(phases, dtype=torch.float64)[:, None]
    positions[:, sampled] = first + (stride * steps).long()
    positions[:, sampled.stop :] += full_frames - frames
    bias = torch.zeros(1, 1, 1, frames)
    bias[..., sampled] = math.log(stride)
    return Layout(positions, bias)
