"""Decoding a set of utterances, batched by length."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from accelerate import Accelerator

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import padded
from asrtune.corpus.datadir import Utterance
from asrtune.decoding.batching import batches
from asrtune.decoding.device import out_of_memory_remedy
from asrtune.models.recogniser import Recogniser
from asrtune.models.transcript import Transcript
from asrtune.models.window import Fit
from asrtune.progress import Meter

_BATCH_SECONDS = {"cpu": 120.0, "cuda": 480.0}


@dataclass(frozen=True)
class Transcriber:
    model: Recogniser
    accelerator: Accelerator
    config: DecodeConfig
    identify: bool = False  # the language of each clip

    def __call__(
        self, utterances: Sequence[Utterance], fit: Fit, meter: Meter
    ) -> dict[str, Transcript]:
        """By id. A clip longer than the model's window is decoded whole, whatever `fit` is."""
        full = self.model.labeller.window_seconds
        budget = self.config.batch_seconds or _BATCH_SECONDS[self.accelerator.device.type]

        def window(utterance: Utterance) -> float:
            return self.model.labeller.window(utterance.seconds, fit)

        texts = {}
        self.model.eval()
        with (
            torch.inference_mode(),
            self.accelerator.autocast(),
            out_of_memory_remedy("--set decode.batch_seconds=30"),
        ):
            for u in (u for u in utterances if u.seconds > full):
                texts[u.id] = self.model.transcribe_long(u.load(), u.lang, self.config)
                meter.advance()
            for lang in sorted({u.lang for u in utterances}):
                fitting = [u for u in utterances if u.seconds <= full and u.lang == lang]
                fitting.sort(key=lambda u: -u.seconds)  # texts of one length end together
                for batch in batches(fitting, window, budget):
                    audio = [padded(u.load(), window(u)) for u in batch]
                    found = self.model.transcribe(
                        audio, lang, self.config, fit == "abridged", self.identify
                    )
                    texts.update(zip((u.id for u in batch), found, strict=True))
                    meter.advance(len(batch))
        return texts

    def texts(self, utterances: Sequence[Utterance], fit: Fit, label: str) -> dict[str, str]:
        found = self(utterances, fit, Meter(label, len(utterances)))
        return {key: transcript.text for key, transcript in found.items()}
