"""Decoding in torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from accelerate import Accelerator

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import Wave
from asrtune.corpus.datadir import Utterance
from asrtune.decoding.clips import decode_clips
from asrtune.decoding.device import out_of_memory_remedy
from asrtune.models.family import Labeller
from asrtune.models.recogniser import Recogniser
from asrtune.models.runtime import Runtime
from asrtune.models.transcript import Transcript
from asrtune.models.window import Fit
from asrtune.progress import Meter

_BATCH_SECONDS = {"cpu": 240.0, "cuda": 480.0}


@dataclass(frozen=True)
class Transcriber:
    """A `Runtime`, which also decodes prepared utterances of any length."""

    model: Recogniser
    accelerator: Accelerator
    config: DecodeConfig
    identify: bool = False  # the language of each clip
    memory_remedy: str = "--set decode.batch_seconds=30"

    def __call__(
        self, utterances: Sequence[Utterance], fit: Fit, meter: Meter, fast: Runtime | None = None
    ) -> dict[str, Transcript]:
        """By id. A clip longer than the model's window is decoded whole, whatever `fit` is.

        The others go to `fast`, if that is given.
        """
        full, texts = self.labeller.window_seconds, {}
        for u in (u for u in utterances if u.seconds > full):
            with self._decoding():
                texts[u.id] = self.model.transcribe_long(u.load(), u.lang, self.config)
            meter.advance()
        fitting = [u for u in utterances if u.seconds <= full]
        method = partial(self.transcribe, abridged=True) if fit == "abridged" else None
        for u, transcript in decode_clips(fast or self, fitting, fit, method):
            texts[u.id] = transcript
            meter.advance()
        return texts

    @property
    def labeller(self) -> Labeller:
        return self.model.labeller

    @property
    def batch_seconds(self) -> float:
        return self.config.batch_seconds or _BATCH_SECONDS[self.accelerator.device.type]

    def transcribe(
        self, windows: Sequence[Wave], lang: str, abridged: bool = False
    ) -> list[Transcript]:
        with self._decoding():
            return self.model.transcribe(windows, lang, self.config, abridged, self.identify)

    def transcribe_timed(self, windows: Sequence[Wave], lang: str) -> list[Transcript]:
        with self._decoding():
            return self.model.transcribe_timed(windows, lang, self.config)

    def detect(self, window: Wave) -> str:
        with self._decoding():
            (heard,) = self.model.transcribe([window], "en", self.config.greedy(), identify=True)
        return heard.detected

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """A CPU decodes in fp32, as stock runtimes do there."""
        self.model.eval()
        with (
            torch.inference_mode(),
            self.accelerator.autocast() if self.accelerator.device.type != "cpu" else nullcontext(),
            out_of_memory_remedy(self.memory_remedy),
        ):
            yield
