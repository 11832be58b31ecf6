"""The runtime that decodes with a model in torch, on a CPU or a GPU."""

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
from asrtune.decoding.device import DeviceSetup, compute_dtype, free_bytes, out_of_memory_remedy
from asrtune.decoding.pipeline import decode_utterances
from asrtune.models.base import AsrModel
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.ops import plain_linear_layers
from asrtune.models.targets import TargetEncoder
from asrtune.models.window import Padding
from asrtune.progress import Meter

_MAX_BATCH_SECONDS = {"cpu": 240.0, "cuda": 3840.0}
_USABLE_MEMORY_SHARE = 0.6  # the rest is for what the allocator and the estimate leave out


@dataclass
class TorchRuntime:
    """A `Runtime` for a torch model, which also decodes prepared utterances of any length."""

    model: AsrModel
    setup: Accelerator | DeviceSetup
    config: DecodeConfig
    identify: bool = False  # whether to also detect the language of each clip
    memory_remedy: str = "a smaller --model, or --set decode.beam_size=1"
    _fitting_seconds: float = field(default=math.inf, init=False)  # lowered when memory runs out

    def decode_utterances(
        self, utterances: Sequence[Utterance], padding: Padding, meter: Meter
    ) -> dict[str, Hypothesis]:
        """Call `pipeline.decode_utterances`, preparing the weights once for all batches."""
        method = partial(self.transcribe, abridged=True) if padding == "abridged" else None
        with self._decoding():
            return decode_utterances(self, utterances, padding, meter, method)

    @property
    def target_encoder(self) -> TargetEncoder:
        return self.model.target_encoder

    @property
    def batch_seconds(self) -> float:
        """Return the configured seconds per batch, or else as many as free memory can hold."""
        device = self.setup.device
        seconds = self.config.batch_seconds or _MAX_BATCH_SECONDS[device.type]
        if device.type == "cuda" and not self.config.batch_seconds:
            needed = self.model.decoding_bytes_per_second(self.config)
            seconds = min(seconds, _USABLE_MEMORY_SHARE * free_bytes(device) / needed)
        return min(seconds, self._fitting_seconds)

    def transcribe(
        self, windows: Sequence[Wave], lang: str, abridged: bool = False
    ) -> list[Hypothesis]:
        def decode(some: Sequence[Wave]) -> list[Hypothesis]:
            return self.model.transcribe(some, lang, self.config, abridged, self.identify)

        with self._decoding():
            return self._within_memory(decode, windows)

    def transcribe_timed(self, windows: Sequence[Wave], lang: str) -> list[Hypothesis]:
        decode = partial(self.model.transcribe_timed, lang=lang, config=self.config)
        with self._decoding():
            return self._within_memory(decode, windows)

    def detect(self, window: Wave) -> str:
        with self._decoding():
            (hyp,) = self.model.transcribe([window], "en", self.config.greedy(), identify=True)
        return hyp.detected

    def _within_memory(
        self, decode: Callable[[Sequence[Wave]], list[Hypothesis]], windows: Sequence[Wave]
    ) -> list[Hypothesis]:
        """Decode a batch, in halves if it does not fit. Later batches then start at that size."""
        if len(windows) < 2:
            return decode(windows)
        seconds = sum(map(len, windows)) / SAMPLE_RATE
        if seconds <= self._fitting_seconds:
            with suppress(torch.OutOfMemoryError):  # retry outside: its traceback holds memory
                return decode(windows)
            self._fitting_seconds = seconds / 2
        halves = windows[: len(windows) // 2], windows[len(windows) // 2 :]
        return [found for half in halves for found in self._within_memory(decode, half)]

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """Set the model up for inference. A CPU decodes in fp32, as stock runtimes do."""
        on_cpu = self.setup.device.type == "cpu"
        dtype = torch.float32 if on_cpu else compute_dtype(self.setup)
        with (
            out_of_memory_remedy(self.memory_remedy),
            plain_linear_layers(self.model.eval(), dtype),
            torch.inference_mode(),
            nullcontext() if on_cpu else self.setup.autocast(),
        ):
            yield
