"""The `AsrModel` for OWSM: an attention decoder, trained with an auxiliary CTC loss."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from accelerate.utils import send_to_device
from torch import Tensor
from torch.nn.functional import cross_entropy

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import Wave
from asrtune.models.base import Batch
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.owsm.checkpoint import Checkpoint
from asrtune.models.owsm.config import Settings
from asrtune.models.owsm.encoder import OwsmAsrModel, Targets
from asrtune.models.owsm.joint import JointDecoder
from asrtune.models.owsm.layers import text_decoder
from asrtune.models.owsm.targets import OwsmTargetEncoder
from asrtune.models.seq2seq.batch import Framing, Groups
from asrtune.models.seq2seq.decoder import CachedDecoder, decoding_bytes_per_second
from asrtune.models.seq2seq.generation import generate
from asrtune.models.seq2seq.layers import Ragged, TextDecoder
from asrtune.models.seq2seq.search import Decoder
from asrtune.models.seq2seq.tensors import DecoderInputs, EncoderInputs
from asrtune.models.seq2seq.timestamps import TimestampRules
from asrtune.models.window import Window


class _Inputs(NamedTuple):
    sounds: list[EncoderInputs]
    text: DecoderInputs
    spoken: list[Targets]


def _collate(
    target_encoder: OwsmTargetEncoder, framing: Framing, windows: Sequence[Window]
) -> Batch:
    groups = Groups(windows)
    text = groups.text(target_encoder.labels)
    spoken = [
        Targets.of(
            [target_encoder.spoken(window, for_ctc=True) for window in group], target_encoder.blank
        )
        for group in groups.windows
    ]
    return Batch(_Inputs(groups.sounds(framing), text, spoken), len(text.targets))


def _texts(target_encoder: OwsmTargetEncoder, window: Window) -> dict[str, list[int]]:
    tokens = target_encoder.labels(window).tokens
    start = tokens.index(target_encoder.specials.start)
    return {
        "text": tokens[start + 1 : -1],
        "text_prev": tokens[1:start] or [target_encoder.no_prompt],
        "text_ctc": target_encoder.spoken(window, for_ctc=True),
    }


class OwsmWithDecoder(OwsmAsrModel):
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        super().__init__(checkpoint, settings)
        self.collate = partial(_collate, self.target_encoder, self.framing)
        self.stock_example = partial(_texts, self.target_encoder)

    def forward(self, inputs: _Inputs) -> Tensor:
        """Return ESPnet's CTC/attention loss, before it is divided by the number of windows."""
        encoded, inner = self.encode(inputs.sounds)
        logits = inputs.text.logits(self._decoder(), encoded, self.recomputes)
        attention = _divergence(logits, inputs.text.targets, self.network.criterion_att.smoothing)
        ctc = self.ctc_loss(encoded, inner, [inputs.spoken] * (len(inner) + 1))
        return attention.lerp(ctc, self.network.ctc_weight)

    def transcribe(
        self,
        windows: Sequence[Wave],
        lang: str,
        config: DecodeConfig,
        abridged: bool = False,
        identify: bool = False,
    ) -> list[Hypothesis]:
        groups, target_encoder = Groups.to_decode(windows, lang, abridged), self.target_encoder
        encoded = self._encoded(groups)

        def start(chosen: Sequence[int]) -> Decoder:
            decoder = CachedDecoder(self._decoder(), encoded, chosen, never=target_encoder.times)
            if not config.ctc_weight:
                return decoder
            scores = [clip for group in self.ctc_scores(encoded) for clip in group]
            ends = target_encoder.blank, target_encoder.specials.end
            return JointDecoder(decoder, [scores[n] for n in chosen], config.ctc_weight, *ends)

        return generate(start, groups, encoded, target_encoder, lang, config.beam_size, identify)

    def transcribe_timed(
        self, windows: Sequence[Wave], lang: str, config: DecodeConfig
    ) -> list[Hypothesis]:
        groups, target_encoder = Groups.to_decode(windows, lang), self.target_encoder
        encoded = self._encoded(groups)

        def start(chosen: Sequence[int]) -> Decoder:
            decoder = CachedDecoder(self._decoder(), encoded, chosen)
            return TimestampRules(decoder, target_encoder.times, target_encoder.specials.end)

        return generate(start, groups, encoded, target_encoder, lang, config.beam_size, timed=True)

    def decoding_bytes_per_second(self, config: DecodeConfig) -> float:
        step, encoding = self.framing.frame_seconds, super().decoding_bytes_per_second(config)
        return encoding + decoding_bytes_per_second(self._decoder(), step, config.beam_size)

    def _encoded(self, groups: Groups) -> Ragged:
        return self.encode(send_to_device(groups.sounds(self.framing), self.device))[0]

    def _decoder(self) -> TextDecoder:
        return text_decoder(self.network.decoder, self.sinusoids)


def _divergence(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Return the KL loss with ESPnet's label smoothing, which covers only the wrong tokens."""
    size = logits.shape[1]
    wrong = smoothing / (size - 1)
    total = cross_entropy(logits.float(), targets, reduction="sum", label_smoothing=wrong * size)
    if not smoothing:
        return total
    entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(wrong)
    return total - len(targets) * entropy
