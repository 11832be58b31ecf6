"""OWSM: a decoder writes the text, and a CTC branch helps to train it."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from accelerate.utils import send_to_device
from torch import Tensor
from torch.nn.functional import cross_entropy

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import Wave
from asrtune.models.owsm.checkpoint import Checkpoint
from asrtune.models.owsm.family import Settings
from asrtune.models.owsm.joint import JointDecoder
from asrtune.models.owsm.labels import OwsmLabeller
from asrtune.models.owsm.layers import text_decoder
from asrtune.models.owsm.long import transcribe_long
from asrtune.models.owsm.recogniser import OwsmRecogniser, Targets
from asrtune.models.recogniser import Batch
from asrtune.models.seq2seq.batch import Framing, Groups
from asrtune.models.seq2seq.decoder import CachedDecoder, decoding_bytes_per_second
from asrtune.models.seq2seq.layers import Ragged, TextDecoder
from asrtune.models.seq2seq.search import Decoder
from asrtune.models.seq2seq.tensors import Sound, Text
from asrtune.models.seq2seq.timing import Timed
from asrtune.models.seq2seq.writing import write_texts
from asrtune.models.transcript import Transcript
from asrtune.models.window import Window


class _Inputs(NamedTuple):
    sounds: list[Sound]
    text: Text
    spoken: list[Targets]


def _collate(labeller: OwsmLabeller, framing: Framing, windows: Sequence[Window]) -> Batch:
    groups = Groups(windows)
    text = groups.text(labeller.labels)
    spoken = [
        Targets.of([labeller.spoken(window, for_ctc=True) for window in group], labeller.blank)
        for group in groups.windows
    ]
    return Batch(_Inputs(groups.sounds(framing), text, spoken), len(text.targets))


def _texts(labeller: OwsmLabeller, window: Window) -> dict[str, list[int]]:
    tokens = labeller.labels(window).tokens
    start = tokens.index(labeller.specials.start)
    return {
        "text": tokens[start + 1 : -1],
        "text_prev": tokens[1:start] or [labeller.no_prompt],
        "text_ctc": labeller.spoken(window, for_ctc=True),
    }


class OwsmWithDecoder(OwsmRecogniser):
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        super().__init__(checkpoint, settings)
        self.collate = partial(_collate, self.labeller, self.framing)
        self.stock_example = partial(_texts, self.labeller)

    def forward(self, inputs: _Inputs) -> Tensor:
        """ESPnet's loss, before it is divided by the number of windows."""
        encoded, inner = self.encode(inputs.sounds)
        logits = inputs.text.logits(self._decoder(), encoded, self.recomputes)
        written = _divergence(logits, inputs.text.targets, self.network.criterion_att.smoothing)
        aligned = self.ctc_loss(encoded, inner, [inputs.spoken] * (len(inner) + 1))
        return written.lerp(aligned, self.network.ctc_weight)

    def transcribe(
        self,
        windows: Sequence[Wave],
        lang: str,
        config: DecodeConfig,
        abridged: bool = False,
        identify: bool = False,
    ) -> list[Transcript]:
        groups, labeller = Groups.to_decode(windows, lang, abridged), self.labeller
        encoded = self._heard(groups)

        def start(chosen: Sequence[int]) -> Decoder:
            decoder = CachedDecoder(self._decoder(), encoded, chosen, never=labeller.times)
            if not config.ctc_weight:
                return decoder
            scores = [clip for group in self.ctc_scores(encoded) for clip in group]
            ends = labeller.blank, labeller.specials.end
            return JointDecoder(decoder, [scores[n] for n in chosen], config.ctc_weight, *ends)

        return write_texts(start, groups, encoded, labeller, lang, config.beam_size, identify)

    def transcribe_timed(
        self, windows: Sequence[Wave], lang: str, config: DecodeConfig
    ) -> list[Transcript]:
        groups, labeller = Groups.to_decode(windows, lang), self.labeller
        encoded = self._heard(groups)

        def start(chosen: Sequence[int]) -> Decoder:
            decoder = CachedDecoder(self._decoder(), encoded, chosen)
            return Timed(decoder, labeller.times, labeller.specials.end)

        return write_texts(start, groups, encoded, labeller, lang, config.beam_size, timed=True)

    def transcribe_long(self, audio: Wave, lang: str, config: DecodeConfig) -> Transcript:
        def listen(window: Wave) -> partial[CachedDecoder]:
            encoded = self._heard(Groups.to_decode([window], lang))
            return partial(CachedDecoder, self._decoder(), encoded)

        limit = self.framing.full_frames
        return transcribe_long(audio, listen, self.labeller, lang, config.beam_size, limit)

    def decoding_bytes_per_second(self, config: DecodeConfig) -> float:
        step, encoding = self.framing.frame_seconds, super().decoding_bytes_per_second(config)
        return encoding + decoding_bytes_per_second(self._decoder(), step, config.beam_size)

    def _heard(self, groups: Groups) -> Ragged:
        return self.encode(send_to_device(groups.sounds(self.framing), self.device))[0]

    def _decoder(self) -> TextDecoder:
        return text_decoder(self.network.decoder, self.sinusoids)


def _divergence(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """From the smoothed targets. ESPnet spreads `smoothing` over the wrong tokens alone."""
    size = logits.shape[1]
    wrong = smoothing / (size - 1)
    total = cross_entropy(logits.float(), targets, reduction="sum", label_smoothing=wrong * size)
    if not smoothing:
        return total
    entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(wrong)
    return total - len(targets) * entropy
