"""Cutting a recording of any length at its pauses, a few minutes at a time."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.corpus.vad import FRAME_SAMPLES, Floats, speech_probabilities

_FRAMES_PER_SECOND = SAMPLE_RATE / FRAME_SAMPLES
_BLOCKS_AT_ONCE = 10
# Speech is a run of frames whose probability stays above the first threshold and passes the second
# at least once. Both are low, since decoding a noise costs less than missing a word.
_MAYBE, _SURE = 0.1, 0.35
_MARGIN_FRAMES = 8  # kept on each side of speech
_PAUSE_FRAMES = 10  # a shorter gap is within a phrase
_MIN_PART_FRAMES = 30
_PEAK, _MAX_GAIN = 0.5, 100  # the detector misses faint speech, so its input is amplified

FrameRange = tuple[int, int]  # in frames


class VadOptions(NamedTuple):
    """The lengths, in seconds, that control how speech is cut into pieces."""

    usual: float  # a longer phrase is cut if it has any gap
    most: float  # a longer phrase is cut even if it has no gap
    joined: float = 0  # phrases are joined up to this length
    gap: float = 0  # phrases are joined only across pauses shorter than this


class Piece(NamedTuple):
    start: float  # in seconds from the start of its recording
    audio: Wave


def pieces(blocks: Iterable[Wave], style: VadOptions) -> Iterator[Piece]:
    """Yield the pieces of a stream of audio that may be speech, in order and without overlap."""
    blocks, held, offset = iter(blocks), np.zeros(0, np.float32), 0
    while True:
        more = list(islice(blocks, _BLOCKS_AT_ONCE))
        is_last, held = len(more) < _BLOCKS_AT_ONCE, np.concatenate([held, *more])
        voice = _voice(held)
        spans, settled = cut(voice, style), len(voice)
        if not is_last:  # hold back the end, since its speech may continue in the next blocks
            settled = max(settled - _frames(style.most), 0)
            settled = min([settled, *(first for first, stop in spans if stop > settled)])
        for first, stop in (span for span in spans if span[0] < settled):
            audio = held[first * FRAME_SAMPLES : stop * FRAME_SAMPLES].copy()
            yield Piece((offset + first) / _FRAMES_PER_SECOND, audio)
        if is_last:
            return
        held, offset = held[settled * FRAME_SAMPLES :], offset + settled


def cut(voice: Floats, style: VadOptions) -> list[FrameRange]:
    """Return the frame range of each piece, given the speech probability of each frame."""
    edges = np.flatnonzero(np.diff(voice > _MAYBE, prepend=False, append=False)).tolist()
    runs = zip(edges[::2], edges[1::2], strict=True)
    phrases = [(a, b) for a, b in _joined(runs, _PAUSE_FRAMES) if voice[a:b].max() > _SURE]
    usual, most, joined = (_frames(s) - 2 * _MARGIN_FRAMES for s in style[:3])
    parts = (part for phrase in phrases for part in _split(voice, phrase, usual, most))
    return _with_margins(_joined(parts, _frames(style.gap), joined), len(voice))


def _voice(audio: Wave) -> Floats:
    """Return the probability of speech in each frame. The last frame is padded."""
    peak = max(float(np.abs(audio).max(initial=0)), _PEAK / _MAX_GAIN)
    louder = audio * np.float32(max(_PEAK / peak, 1))
    return speech_probabilities(np.pad(louder, (0, -len(audio) % FRAME_SAMPLES)))


def _joined(spans: Iterable[FrameRange], gap: int, most: float = np.inf) -> list[FrameRange]:
    result: list[FrameRange] = []
    for first, stop in spans:
        if result and first - result[-1][1] < gap and stop - result[-1][0] <= most:
            result[-1] = result[-1][0], stop
        else:
            result.append((first, stop))
    return result


def _split(voice: Floats, span: FrameRange, usual: int, most: int) -> Iterator[FrameRange]:
    """Split a long span where speech is least probable, with a slight bias toward its middle."""
    first, stop = span
    inner = voice[first + _MIN_PART_FRAMES : stop - _MIN_PART_FRAMES]
    if stop - first <= usual or not len(inner) or (stop - first <= most and inner.min() > _SURE):
        yield span
        return
    cost = np.convolve(np.pad(inner, 2, "edge"), np.ones(5) / 5, "valid")
    cost += 0.05 * np.abs(np.linspace(-1, 1, len(cost)))
    middle = first + _MIN_PART_FRAMES + int(cost.argmin())
    yield from _split(voice, (first, middle), usual, most)
    yield from _split(voice, (middle, stop), usual, most)


def _with_margins(spans: list[FrameRange], frames: int) -> list[FrameRange]:
    """Extend each span by a margin, but not past the middle of the pause before a neighbour."""
    between = [(left[1] + right[0]) // 2 for left, right in pairwise(spans)]
    return [
        (max(first - _MARGIN_FRAMES, floor), min(stop + _MARGIN_FRAMES, ceiling))
        for (first, stop), floor, ceiling in zip(
            spans, [0, *between], [*between, frames], strict=False
        )
    ]


def _frames(seconds: float) -> int:
    return int(seconds * _FRAMES_PER_SECOND)
