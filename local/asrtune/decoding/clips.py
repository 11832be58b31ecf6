"""Clips that fit a window, in batches of like length, with any runtime."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from asrtune.corpus.audio import Wave, padded
from asrtune.decoding.batching import batches
from asrtune.models.runtime import Runtime
from asrtune.models.transcript import Transcript
from asrtune.models.window import Fit


class Heard(Protocol):
    @property
    def seconds(self) -> float: ...

    @property
    def lang(self) -> str: ...

    def load(self) -> Wave: ...


Method = Callable[[Sequence[Wave], str], list[Transcript]]


def decode_clips[Clip: Heard](
    runtime: Runtime, clips: Sequence[Clip], fit: Fit, method: Method | None = None
) -> Iterator[tuple[Clip, Transcript]]:
    """In no particular order. `method` is one of the runtime's, by default its `transcribe`."""

    def window(clip: Clip) -> float:
        return runtime.labeller.window(clip.seconds, fit)

    for lang in sorted({clip.lang for clip in clips}):
        alike = [clip for clip in clips if clip.lang == lang]
        alike.sort(key=lambda clip: -clip.seconds)  # texts of one length end together
        for batch in batches(alike, window, runtime.batch_seconds):
            audio = [padded(clip.load(), window(clip)) for clip in batch]
            yield from zip(batch, (method or runtime.transcribe)(audio, lang), strict=True)
