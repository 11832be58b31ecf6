"""Define the audio format (16 kHz mono), and cut clips from a stream of samples."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrtune.corpus.rows import BadRow

SAMPLE_RATE = 16_000
FULL_SCALE = 32768
_MAX_OVERSHOOT_SECONDS = 0.5  # as Kaldi's extract-segments allows

Pcm = NDArray[np.int16]
Wave = NDArray[np.float32]  # between -1 and 1


class Span(NamedTuple):
    start: float
    end: float | None
    may_overshoot: bool = False  # if true, it may pass the recording's end, and even be empty


def cut(blocks: Iterator[Pcm], spans: Iterable[Span]) -> Iterator[Pcm | BadRow]:
    """Yield each span's samples, or a `BadRow` saying why not. `spans` must be sorted by start.

    Only the current span is buffered, so memory use does not grow with the recording's length.
    """
    held, position, fault = np.empty(0, np.int16), 0, None  # `held` ends at `position`
    for start, end, may_overshoot in spans:
        first, last = round(start * SAMPLE_RATE), None if end is None else round(end * SAMPLE_RATE)
        wanted, parts = math.inf if last is None else last, [held]
        try:
            while position < wanted and (block := next(blocks, None)) is not None:
                parts = [*parts, block] if position > first else [block]
                position += len(block)
        except BadRow as error:
            fault = error
        held = np.concatenate(parts) if len(parts) > 1 else parts[0]
        held = held[max(first - (position - len(held)), 0) :]
        seconds = position / SAMPLE_RATE
        piece = held if last is None else held[: last - first]
        if fault and position < wanted:
            yield fault
        elif not position:
            yield BadRow("audio is empty")
        elif not may_overshoot and (
            not len(piece) or (end or 0) > seconds + _MAX_OVERSHOOT_SECONDS
        ):
            span = f"from {start:g} to {seconds if end is None else end:g} s"
            yield BadRow(f"outside its recording: {span}, of {seconds:.2f} s")
        else:
            yield piece


def to_wave(samples: Pcm) -> Wave:
    return samples.astype(np.float32) / np.float32(FULL_SCALE)


def padded(audio: Wave, seconds: float) -> Wave:
    return np.pad(audio, (0, round(seconds * SAMPLE_RATE) - len(audio)))
