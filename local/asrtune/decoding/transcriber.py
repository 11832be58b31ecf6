"""Decoding in torch."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial

import torch
from accelerate import Accelerator

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.corpus.datadir import Utterance
from asrtune.decoding.clips import decode_clips
from asrtune.decoding.device import Placement, compute_dtype, free_bytes, out_of_memory_remedy
from asrtune.models.family import Labeller
from asrtune.models.precision import plain_linear_layers
from asrtune.models.recogniser import Recogniser
from asrtune.models.runtime import Runtime
from asrtune.models.transcript import Transcript
from asrtune.models.window import Fit
from asrtune.progress import Meter

_MAX_BATCH_SECONDS = {"cpu": 240.0, "cuda": 3840.0}
_USABLE_MEMORY_SHARE = 0.6  # the rest is for what the allocator and the estimate leave out


@dataclass
class Transcriber:
    """A `Runtime`, which also decodes prepared utterances of any length."""

    model: Recogniser
    accelerator: Accelerator | Placement
    config: DecodeConfig
    identify: bool = False  # the language of each clip
    memory_remedy: str = "a smaller --model, or --set decode.beam_size=1"
    _fitting_seconds: float = field(default=math.inf, init=False)  # lowered when memory runs out

    def __call__(
        self, utterances: Sequence[Utterance], fit: Fit, meter: Meter, fast: Runtime | None = None
    ) -> dict[str, Transcript]:
        """By id. A clip longer than the model's window is decoded whole, whatever `fit` is.

        The others go to `fast`, if that is given.
        """
        full, texts = self.labeller.window_seconds, {}
        fitting = [u for u in utterances if u.seconds <= full]
        method = partial(self.transcribe, abridged=True) if fit == "abridged" else None
        with self._decoding():  # so that the weights are prepared once, and not for each batch
            for u in (u for u in utterances if u.seconds > full):
                texts[u.id] = self.model.transcribe_long(u.load(), u.lang, self.config)
                meter.advance()
            for u, transcript in decode_clips(fast or self, fitting, fit, method):
                texts[u.id] = transcript
                meter.advance()
        return texts

    @property
    def labeller(self) -> Labeller:
        return self.model.labeller

    @property
    def batch_seconds(self) -> float:
        """The setting, or else as much as the memory that is free now can hold."""
        device = self.accelerator.device
        seconds = self.config.batch_seconds or _MAX_BATCH_SECONDS[device.type]
        if device.type == "cuda" and not self.config.batch_seconds:
            needed = self.model.decoding_bytes_per_second(self.config)
            seconds = min(seconds, _USABLE_MEMORY_SHARE * free_bytes(device) / needed)
        return min(seconds, self._fitting_seconds)

    def transcribe(
        self, windows: Sequence[Wave], lang: str, abridged: bool = False
    ) -> list[Transcript]:
        def decode(some: Sequence[Wave]) -> list[Transcript]:
            return self.model.transcribe(some, lang, self.config, abridged, self.identify)

        with self._decoding():
            return self._within_memory(decode, windows)

    def transcribe_timed(self, windows: Sequence[Wave], lang: str) -> list[Transcript]:
        decode = partial(self.model.transcribe_timed, lang=lang, config=self.config)
        with self._decoding():
            return self._within_memory(decode, windows)

    def detect(self, window: Wave) -> str:
        with self._decoding():
            (heard,) = self.model.transcribe([window], "en", self.config.greedy(), identify=True)
        return heard.detected

    def _within_memory(
        self, decode: Callable[[Sequence[Wave]], list[Transcript]], windows: Sequence[Wave]
    ) -> list[Transcript]:
        """Decode a batch, in halves if it does not fit. Later batches then start at that size."""
        if len(windows) < 2:
            return decode(windows)
        seconds = sum(map(len, windows)) / SAMPLE_RATE
        if seconds <= self._fitting_seconds:
            with suppress(torch.OutOfMemoryError):  # whose traceback holds the memory until here
                return decode(windows)
            self._fitting_seconds = seconds / 2
        halves = windows[: len(windows) // 2], windows[len(windows) // 2 :]
        return [found for half in halves for found in self._within_memory(decode, half)]

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """A CPU decodes in fp32, as stock runtimes do there."""
        on_cpu = self.accelerator.device.type == "cpu"
        dtype = torch.float32 if on_cpu else compute_dtype(self.accelerator)
        with (
            out_of_memory_remedy(self.memory_remedy),
            plain_linear_layers(self.model.eval(), dtype),
            torch.inference_mode(),
            nullcontext() if on_cpu else self.accelerator.autocast(),
        ):
            yield
