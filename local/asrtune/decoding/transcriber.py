"""Decoding a set of utterances, batched by length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from accelerate import Accelerator

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.corpus.datadir import Utterance
from asrtune.decoding.batching import batches
from asrtune.decoding.device import out_of_memory_remedy
from asrtune.models.recogniser import Recogniser, Transcript
from asrtune.models.window import Fit
from asrtune.progress import Meter

_BATCH_SECONDS = {"cpu": 120.0, "cuda": 480.0}


@dataclass(frozen=True)
class Transcriber:
    model: Recogniser
    accelerator: Accelerator
    config: DecodeConfig

    def __call__(
        self, utterances: Sequence[Utterance], fit: Fit, label: str
    ) -> dict[str, Transcript]:
        """By id. A clip longer than the model's window is decoded whole, whatever `fit` is."""
        full = self.model.labeller.window_seconds
        beam_size = self.config.beam_size
        budget = self.config.batch_seconds or _BATCH_SECONDS[self.accelerator.device.type]

        def window(utterance: Utterance) -> float:
            return self.model.labeller.window(utterance.seconds, fit)

        texts, meter = {}, Meter(label, len(utterances))
        self.model.eval()
        with (
            torch.inference_mode(),
            self.accelerator.autocast(),
            out_of_memory_remedy("--set decode.batch_seconds=30"),
        ):
            for u in (u for u in utterances if u.seconds > full):
                texts[u.id] = self.model.transcribe_long(u.load(), u.lang, beam_size)
                meter.advance()
            for lang in sorted({u.lang for u in utterances}):
                fitting = [u for u in utterances if u.seconds <= full and u.lang == lang]
                fitting.sort(key=lambda u: -u.seconds)  # texts of one length end together
                for batch in batches(fitting, window, budget):
                    audio = [_padded(u.load(), window(u)) for u in batch]
                    found = self.model.transcribe(audio, lang, beam_size, fit == "abridged")
                    texts.update(zip((u.id for u in batch), found, strict=True))
                    meter.advance(len(batch))
        return texts

    def texts(self, utterances: Sequence[Utterance], fit: Fit, label: str) -> dict[str, str]:
        return {key: found.text for key, found in self(utterances, fit, label).items()}


def _padded(audio: Wave, seconds: float) -> Wave:
    return np.pad(audio, (0, round(seconds * SAMPLE_RATE) - len(audio)))
