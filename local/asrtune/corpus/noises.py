"""Made-up sound with no speech in it, for corpora that have none of their own."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from asrtune.corpus.audio import SAMPLE_RATE, Wave

_LEVELS_DB = (-65, -15)  # of the mean power
_FLOOR_DB = (-80, -45)
_SILENT_SHARE = 0.12
_BANDS = 10

Signal = NDArray[np.float64]


def made_up_noise(seconds: float, rng: Generator) -> Wave:
    """Digital silence, or one or two kinds of sound over a faint floor."""
    samples = round(seconds * SAMPLE_RATE)
    audio = np.zeros(samples)
    if rng.random() >= _SILENT_SHARE:
        kinds = [_KINDS[n] for n in rng.integers(len(_KINDS), size=rng.integers(1, 3))]
        for kind, levels in [(_hiss, _FLOOR_DB), *((kind, _LEVELS_DB) for kind in kinds)]:
            signal = kind(samples, rng)
            audio += signal / (signal.std() + 1e-9) * 10 ** (rng.uniform(*levels) / 20)
    return (audio / max(np.abs(audio).max(), 1)).astype(np.float32)


def _hiss(samples: int, rng: Generator) -> Signal:
    """From white to brown, with an uneven spectrum."""
    size = 1 << samples.bit_length()
    octaves = np.log2(np.fft.rfftfreq(size, 1 / SAMPLE_RATE).clip(min=30))
    knots = np.linspace(octaves[0], octaves[-1], _BANDS)
    gains_db = rng.normal(0, rng.uniform(0, 8), _BANDS) - rng.uniform(0, 6) * knots
    spectrum = np.fft.rfft(rng.normal(size=size)) * 10 ** (np.interp(octaves, knots, gains_db) / 20)
    return np.fft.irfft(spectrum)[:samples]


def _gusts(samples: int, rng: Generator) -> Signal:
    count = 2 + int(samples / SAMPLE_RATE * rng.uniform(0.2, 4))
    swell = np.interp(np.arange(samples), np.linspace(0, samples, count), rng.random(count) ** 2)
    return _hiss(samples, rng) * swell


def _knocks(samples: int, rng: Generator) -> Signal:
    starts = rng.integers(samples, size=1 + int(samples / SAMPLE_RATE * rng.uniform(0.2, 5)))
    latest = np.zeros(samples)
    latest[starts] = starts
    since = (np.arange(samples) - np.maximum.accumulate(latest)) / SAMPLE_RATE
    return _hiss(samples, rng) * np.exp(-since / rng.uniform(0.003, 0.15))


def _hum(samples: int, rng: Generator) -> Signal:
    pitch = np.exp(rng.uniform(np.log(45), np.log(2000)))
    return _tone(np.full(samples, pitch), rng)


def _tune(samples: int, rng: Generator) -> Signal:
    """A few voices that play notes of a scale, in time with each other."""
    beat, key = round(rng.uniform(0.12, 0.6) * SAMPLE_RATE), rng.uniform(55, 110)
    clock, voices = np.arange(samples), np.zeros(samples)
    for octave in rng.integers(4, size=rng.integers(1, 4)):
        note, within = np.divmod(clock, beat * rng.choice([1, 2, 4]))
        semitones = rng.choice([0, 2, 4, 5, 7, 9, 11], note[-1] + 1)[note]
        fading = np.exp(-within / SAMPLE_RATE * rng.uniform(0, 10))
        voices += _tone(key * 2 ** (octave + semitones / 12), rng) * fading
    return voices


def _tone(pitch: Signal, rng: Generator) -> Signal:
    """One cycle of random overtones, played at `pitch`."""
    count = int(min(rng.integers(1, 20), SAMPLE_RATE / 2 // pitch.max()))
    overtones = rng.random(count) / np.arange(1, count + 1) ** rng.uniform(0.5, 2)
    cycle = np.fft.irfft([0, *overtones], 4096)
    places = (np.cumsum(pitch) * (len(cycle) / SAMPLE_RATE)).astype(int) % len(cycle)
    return np.asarray(cycle[places])


_KINDS: list[Callable[[int, Generator], Signal]] = [_hiss, _gusts, _knocks, _hum, _tune, _tune]
