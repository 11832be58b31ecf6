"""Compute w2v-BERT's input features for a batch of clips, on the model's device.

They equal those of transformers' `SeamlessM4TFeatureExtractor`, which computes one frame at a time
on the CPU, too slowly to keep a GPU busy.
"""

from typing import Any

import torch
from torch import Tensor, nn

from asrtune.models.ops import length_mask

_FRAME_SAMPLES, _HOP_SAMPLES, _FFT_SAMPLES = 400, 160, 512
_KALDI_SCALE = 2**15  # Kaldi takes samples as 16-bit integers
_PRE_EMPHASIS = 0.97
_LEAST_VARIANCE = 1e-7


class Fbank(nn.Module):
    """Kaldi's log-mel filter banks, normalised for each clip, with neighbouring frames stacked."""

    filters: Tensor
    taper: Tensor

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.stride: int = extractor.stride
        self.bins: int = extractor.num_mel_bins
        self._padding_value = float(extractor.padding_value)
        for name, values in {"filters": extractor.mel_filters, "taper": extractor.window}.items():
            self.register_buffer(name, torch.tensor(values).float(), persistent=False)

    @classmethod
    def replacing(cls, extractor: Any) -> "Fbank | None":
        """Return an `Fbank` that is equivalent to a SeamlessM4T `extractor`, or None for others."""
        return cls(extractor) if type(extractor).__name__.startswith("SeamlessM4T") else None

    def inputs(self, samples: int) -> int:
        """Return how many stacked frames the model is given for a clip, less any padding."""
        return _frames(samples) // self.stride

    def forward(self, audio: Tensor, samples: list[int]) -> Tensor:
        """Map (clips, samples) to (clips, inputs, width). `samples` has the unpadded lengths."""
        x = (audio * _KALDI_SCALE).unfold(1, _FRAME_SAMPLES, _HOP_SAMPLES)
        x = x - x.mean(2, keepdim=True)
        x = x - _PRE_EMPHASIS * torch.cat([x[..., :1], x[..., :-1]], dim=2)
        power = torch.view_as_real(torch.fft.rfft(x * self.taper, _FFT_SAMPLES)).square().sum(3)
        with torch.autocast(audio.device.type, enabled=False):  # power overflows in half
            x = (power @ self.filters).clamp(min=torch.finfo(torch.float32).eps).log()

        x = nn.functional.pad(x, (0, 0, 0, x.shape[1] % 2))  # transformers pads to an even count
        is_real = length_mask(list(map(_frames, samples)), x.shape[1], x.device)[..., None]
        count = is_real.sum(1, keepdim=True)
        x = (x - (x * is_real).sum(1, keepdim=True) / count) * is_real
        x = x * (x.square().sum(1, keepdim=True) / (count - 1) + _LEAST_VARIANCE).rsqrt()
        features = x.masked_fill(~is_real, self._padding_value)
        rows = features.shape[1] // self.stride
        return features[:, : rows * self.stride].reshape(len(features), rows, -1)


def _frames(samples: int) -> int:
    return 1 + (samples - _FRAME_SAMPLES) // _HOP_SAMPLES
