"""Build non-speech clips and long recordings from test sets, as fine-tuning often harms these."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.corpus.datadir import Utterance
from asrtune.corpus.noises import synthetic_noise
from asrtune.corpus.pauses import EDGE_SECONDS, Context

_SEED = (2**32, 1)  # differs from any seed that a run can have
_CLIPS_PER_NOISE, _NOISES = 8, (4, 100)
_NOISE_SECONDS = (2, 29)
_LONG_SHARE, _RECORDINGS = 1 / 3, (2, 10)
_RECORDING_SECONDS = (31, 75, 600)  # the minimum, the usual maximum, and the longest single clip
_PAUSE_SECONDS = (0.3, 1.2)

Clips = Sequence[tuple[Utterance, Context]]


class CheckClip(NamedTuple):
    audio: Wave
    cues: list[tuple[str, float, float]]  # each utterance's text, start and end in seconds


def non_speech(clips: Clips) -> Iterator[CheckClip]:
    """Yield clips with no speech: up to half are the longest real pauses, the rest synthetic."""
    rng, count = np.random.default_rng(_SEED), _within(len(clips) / _CLIPS_PER_NOISE, _NOISES)
    pauses = [c.pause for _, c in clips if c.pause and c.pause.seconds >= _NOISE_SECONDS[0]]
    real = sorted(pauses, key=lambda pause: -pause.seconds)[: count // 2]
    edge = round(EDGE_SECONDS * SAMPLE_RATE)
    yield from (CheckClip(pause.load()[edge:-edge], []) for pause in real)
    for seconds in rng.uniform(*_NOISE_SECONDS, count - len(real)):
        yield CheckClip(synthetic_noise(seconds, rng), [])


def long_recordings(clips: Clips) -> Iterator[CheckClip]:
    """Join clips into long recordings, keeping any real pauses, and yield a sample of those."""
    rng, (least, usual, most) = np.random.default_rng(_SEED), _RECORDING_SECONDS
    layouts: list[list[tuple[Utterance, Context, float]]] = [[]]  # each clip with its start
    start = 0.0
    for u, context in clips:
        if u.seconds > most:
            continue
        if layouts[-1] and start + u.seconds > usual:
            layouts, start = [*layouts, []], 0.0
        layouts[-1].append((u, context, start))
        start += u.seconds + (rng.uniform(*_PAUSE_SECONDS) if context.gap is None else context.gap)
    layouts = [x for x in layouts if x and x[-1][2] + x[-1][0].seconds >= least]
    count = min(_within(len(layouts) * _LONG_SHARE, _RECORDINGS), len(layouts))
    return (_joined(layouts[n * len(layouts) // count]) for n in range(count))


def _joined(layout: Sequence[tuple[Utterance, Context, float]]) -> CheckClip:
    cues = [(u.text, start, start + u.seconds) for u, _, start in layout]
    audio = np.zeros(round(max(end for _, _, end in cues) * SAMPLE_RATE), np.float32)
    for u, context, start in layout:
        pause = [context.pause] if context.pause and context.gap else []
        room = audio[round(start * SAMPLE_RATE) :]
        wave = np.concatenate([part.load() for part in (u, *pause)])[: len(room)]
        room[: len(wave)] = wave
    return CheckClip(audio, cues)


def _within(value: float, bounds: tuple[int, int]) -> int:
    return min(max(round(value), bounds[0]), bounds[1])
