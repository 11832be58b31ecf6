"""Whisper's log-mel features, for audio of any length, on the model's device."""

from typing import Any

import torch
from torch import Tensor, nn

_DYNAMIC_RANGE = 8.0  # in log10 of power


class LogMel(nn.Module):
    filters: Tensor
    taper: Tensor

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.hop_length: int = extractor.hop_length
        self.bins: int = extractor.feature_size
        filters = torch.from_numpy(extractor.mel_filters.T).float()
        self.register_buffer("filters", filters.contiguous(), persistent=False)
        self.register_buffer("taper", torch.hann_window(extractor.n_fft), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """(clips, samples) to (clips, bins, frames). Always fp32: power underflows in half."""
        with torch.autocast(audio.device.type, enabled=False):
            spectrum = torch.stft(
                audio, len(self.taper), self.hop_length, window=self.taper, return_complex=True
            )[..., :-1]
            power = spectrum.real.square() + spectrum.imag.square()
            log_mel = (self.filters @ power).clamp(min=1e-10).log10()
            floor = log_mel.amax(dim=(1, 2), keepdim=True) - _DYNAMIC_RANGE
            return (torch.maximum(log_mel, floor) + 4) / 4
