"""Synthesise non-speech audio, for corpora that have none of their own."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from asrtune.corpus.audio import SAMPLE_RATE, Wave

_LEVELS_DB = (-60, -10)  # the range of a sound's mean power
_FLOOR_DB = (-80, -45)
_SILENT_SHARE = 0.08
_BANDS = 10

Signal = NDArray[np.float64]


def synthetic_noise(seconds: float, rng: Generator) -> Wave:
    """Return digital silence, or one or two random kinds of sound over a faint noise floor."""
    samples = round(seconds * SAMPLE_RATE)
    audio = np.zeros(samples)
    if rng.random() >= _SILENT_SHARE:
        kinds = [_KINDS[n] for n in rng.integers(len(_KINDS), size=rng.integers(1, 3))]
        for kind, levels in [(_hiss, _FLOOR_DB), *((kind, _LEVELS_DB) for kind in kinds)]:
            signal = kind(samples, rng)
            audio += signal / (signal.std() + 1e-9) * 10 ** (rng.uniform(*levels) / 20)
    return (audio / max(np.abs(audio).max(), 1)).astype(np.float32)


def _hiss(samples: int, rng: Generator) -> Signal:
    """Return noise between white and brown, with a random gain in each frequency band."""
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
    _, since = _events(samples, rng)
    return _hiss(samples, rng) * np.exp(-since / _log_uniform(0.003, 0.3, rng))


def _pings(samples: int, rng: Generator) -> Signal:
    """Return decaying tones, from a thud to a chime. Some glide in pitch, like a drip."""
    (number, since), audio = _events(samples, rng), np.zeros(samples)
    decay, lowest = _log_uniform(0.01, 0.5, rng), _log_uniform(60, 1500, rng)
    glide = 2 ** (rng.choice([0, rng.uniform(-1, 1)]) * np.tanh(since / decay))
    for _ in range(rng.integers(1, 6)):
        pitch = lowest * rng.uniform(1, 2.5, number[-1] + 1)[number] * glide
        audio += rng.random() * np.sin(2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE)
    loudness: Signal = rng.uniform(0.2, 1, number[-1] + 1)[number]
    return audio * np.exp(-since / decay) * loudness


def _events(samples: int, rng: Generator) -> tuple[NDArray[np.int64], Signal]:
    """Draw random onsets. Return, per sample, the latest one's index and the seconds since it."""
    count = int(samples / SAMPLE_RATE * _log_uniform(0.2, 25, rng))
    starts, clock = np.sort([0, *rng.integers(samples, size=count)]), np.arange(samples)
    number = np.searchsorted(starts, clock, side="right") - 1
    return number, (clock - starts[number]) / SAMPLE_RATE


def _hum(samples: int, rng: Generator) -> Signal:
    return _tone(np.full(samples, _log_uniform(45, 2000, rng)), rng)


def _tune(samples: int, rng: Generator) -> Signal:
    """Return a few melodies that share a major scale and a beat."""
    beat, key = round(rng.uniform(0.12, 0.6) * SAMPLE_RATE), rng.uniform(55, 110)
    clock, voices = np.arange(samples), np.zeros(samples)
    for octave in rng.integers(4, size=rng.integers(1, 4)):
        note, within = np.divmod(clock, beat * rng.choice([1, 2, 4]))
        semitones = rng.choice([0, 2, 4, 5, 7, 9, 11], note[-1] + 1)[note]
        fading = np.exp(-within / SAMPLE_RATE * rng.uniform(0, 10))
        voices += _tone(key * 2 ** (octave + semitones / 12), rng) * fading
    return voices


def _tone(pitch: Signal, rng: Generator) -> Signal:
    """Return a tone with random overtones. `pitch` gives its frequency in Hz at each sample."""
    count = int(min(rng.integers(1, 20), SAMPLE_RATE / 2 // pitch.max()))
    overtones = rng.random(count) / np.arange(1, count + 1) ** rng.uniform(0.5, 2)
    cycle = np.fft.irfft([0, *overtones], 4096)
    places = (np.cumsum(pitch) * (len(cycle) / SAMPLE_RATE)).astype(int) % len(cycle)
    return np.asarray(cycle[places])


def _log_uniform(least: float, most: float, rng: Generator) -> float:
    return float(least * (most / least) ** rng.random())


# Short, sudden sounds are listed more often, because models most often mistake them for a word.
_KINDS = [_hiss, _gusts, _hum, _tune, _tune, _knocks, _knocks, _pings, _pings, _pings]
