"""The base class of OWSM and OWSM-CTC: their encoder, CTC loss, loading and saving."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import ctc_loss

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.models.base import AsrModel, encoder_bytes_per_second, first_layers, lr_for_width
from asrtune.models.owsm import network
from asrtune.models.owsm.checkpoint import Checkpoint
from asrtune.models.owsm.config import Settings
from asrtune.models.owsm.layers import e_branchformer
from asrtune.models.owsm.targets import PREFIX_FRAMES, OwsmTargetEncoder
from asrtune.models.seq2seq.batch import Framing
from asrtune.models.seq2seq.layers import Ragged, run
from asrtune.models.seq2seq.tensors import EncoderInputs
from asrtune.models.window import Window

_REACH_FRAMES = 4  # after this many frames of digital silence, the front end's output is constant


class Targets(NamedTuple):
    """The CTC labels of one group of windows."""

    used: Tensor  # the blank, then every token that the group needs
    tokens: Tensor  # the labels of all windows, concatenated, as indices into `used`
    lengths: list[int]

    @classmethod
    def of(cls, rows: Sequence[list[int]], blank: int) -> "Targets":
        flat = torch.tensor([token for row in rows for token in row], dtype=torch.long)
        used, places = flat.unique(return_inverse=True)
        return cls(torch.cat([torch.tensor([blank]), used]), places + 1, list(map(len, rows)))

    def loss(self, scores: Tensor) -> Tensor:
        """Return the summed CTC loss for log-probabilities (windows, frames, vocabulary).

        A path's probability is its share among the tokens in use, times their total. So the
        alignment runs over a few dozen columns, and not over 50,000.
        """
        few = scores[..., self.used]
        frames = [scores.shape[1]] * len(scores)
        shares = few.log_softmax(-1).transpose(0, 1)
        aligned = ctc_loss(shares, self.tokens, frames, self.lengths, reduction="sum")  # type: ignore[arg-type]
        return aligned - few.logsumexp(-1).sum()


def _frames(checkpoint: Checkpoint, extra: int, samples: int) -> int:
    return checkpoint.frames(samples) + extra


class OwsmAsrModel(AsrModel):
    network: Any
    target_encoder: OwsmTargetEncoder
    sinusoids: Tensor
    stock_example: Callable[[Window], dict[str, list[int]]]  # the texts that ESPnet's model takes

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        super().__init__()
        self._checkpoint = checkpoint
        self.target_encoder = OwsmTargetEncoder(checkpoint, settings.lang_token)
        self.network = network.load(checkpoint, settings)
        self.network.encoder.embed.conv.to(memory_format=torch.channels_last)
        self.register_buffer("sinusoids", self._embedding()[1].pe[0], persistent=False)
        extra = 0 if checkpoint.has_decoder else PREFIX_FRAMES
        self.framing = Framing(
            hop_samples=checkpoint.hop_samples,
            bins=checkpoint.bins,
            frame_seconds=checkpoint.frame_samples / SAMPLE_RATE,
            frames=partial(_frames, checkpoint, extra),
            full_frames=checkpoint.frames(round(checkpoint.window_seconds * SAMPLE_RATE)) + extra,
        )
        self.eval()

    def encode(
        self,
        sounds: Sequence[EncoderInputs],
        prefixes: Sequence[Tensor] = (),
        prompts: Ragged | None = None,
    ) -> tuple[Ragged, list[list[Tensor]]]:
        """Return the encoder's output, and the scores of each intermediate CTC layer."""
        encoder, positional = self.network.encoder, self._embedding()[1]
        groups = []
        for n, sound in enumerate(sounds):
            frames = self._subsampled(sound)
            frames = torch.cat([prefixes[n], frames], dim=1) if prefixes else frames
            positions = sound.layout.positions if sound.layout else slice(frames.shape[1])
            groups.append(frames * positional.xscale + self.sinusoids[positions])
        x, inner = Ragged.of(groups, (sound.bias for sound in sounds)).map(positional.dropout), []
        for number, layer in enumerate(encoder.encoders, 1):
            x = run(e_branchformer, self.recomputes, layer, x, prompts)
            if number in encoder.interctc_layer_idx:
                inner.append(self.ctc_scores(x))
                if encoder.interctc_use_conditioning:
                    feedback = [
                        encoder.conditioning_layer(s.exp()).flatten(0, 1) for s in inner[-1]
                    ]
                    x = Ragged(x.values + torch.cat(feedback), x.spans)
        return x.map(encoder.after_norm), inner

    def ctc_scores(self, x: Ragged) -> list[Tensor]:
        """Return the CTC log-probabilities of each group of windows."""
        return [self.network.ctc.ctc_lo(group).float().log_softmax(-1) for group in x.groups()]

    def ctc_loss(
        self, x: Ragged, inner: list[list[Tensor]], targets: Sequence[Sequence[Targets]]
    ) -> Tensor:
        """Mix the intermediate and final CTC losses. `targets` lists the final layer's last."""
        *inside, last = (
            torch.stack([t.loss(s) for t, s in zip(wanted, scores, strict=True)]).sum()
            for wanted, scores in zip(targets, [*inner, self.ctc_scores(x)], strict=True)
        )
        weight: float = self.network.interctc_weight
        return last.lerp(torch.stack(inside).mean(), weight) if inside else last

    def decoding_bytes_per_second(self, config: DecodeConfig) -> float:
        """Estimate decoding memory. The first convolution outputs every other frame and bin."""
        framing, width = self.framing, self.network.encoder.output_size()
        convolving = 2 * 2 * width * (framing.bins / 2) * (SAMPLE_RATE / framing.hop_samples / 2)
        scoring = 3 * 4 * self.network.ctc.ctc_lo.out_features / framing.frame_seconds
        is_scored = config.ctc_weight or not self._checkpoint.has_decoder
        encoding = encoder_bytes_per_second(width, framing.frame_seconds)
        return float(encoding + max(convolving, scoring if is_scored else 0))

    def lora_targets(self) -> list[str]:
        return ["w_1", "w_2", "merge_proj"]

    def lower_layers(self, count: int) -> list[nn.Module]:
        return [self.network.encoder.embed, *first_layers(self.network.encoder.encoders, count)]

    def default_lr(self, lora: bool) -> float:
        return lr_for_width(self.network.encoder.output_size(), lora)

    def renamed(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return network.renamed(weights, self.network)

    def save(self, folder: Path, lang: str | None) -> None:
        network.save(self.network, self._checkpoint, folder)

    @property
    def device(self) -> torch.device:
        return self.sinusoids.device

    def _embedding(self) -> tuple[Any, Any]:
        """Return the projection after the convolutions, and the positional encoding."""
        embed = self.network.encoder.embed
        return (embed.out, embed.pos_enc) if hasattr(embed, "pos_enc") else tuple(embed.out)

    def _subsampled(self, sound: EncoderInputs) -> Tensor:
        """Subsample, computing the padding once: convolution is half the encoder's work or more."""
        reach = sound.unpadded + _REACH_FRAMES * self._checkpoint.frame_samples
        if sound.audio.is_cuda:  # where each new length makes cuDNN and cuFFT build a plan
            reach += -reach % SAMPLE_RATE
        audio = sound.audio[:, :reach]
        with torch.autocast(audio.device.type, enabled=False):  # power underflows in half
            lengths = torch.full((len(audio),), audio.shape[1], device=audio.device)
            features = self.network.normalize(*self.network.frontend(audio, lengths))[0]
        maps = self.network.encoder.embed.conv(sound.masked(features)[:, None])
        frames = self._embedding()[0](maps.transpose(1, 2).flatten(2))
        more = self._checkpoint.frames(sound.audio.shape[1]) - frames.shape[1]
        return torch.cat([frames, frames[:, -1:].expand(-1, more, -1)], dim=1)
