"""Waveform augmentation that keeps a clip's length: time warp, reverberation, noise and gain."""

import numpy as np

from asrtune.config import AugmentConfig
from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.corpus.sounds import check_sounds, list_sounds, read_sound

_TINY = 1e-12


class WaveAugment:
    def __init__(self, config: AugmentConfig) -> None:
        self._config = config
        self._noises = list_sounds(config.noise) if config.noise else []
        self._rooms = list_sounds(config.rooms) if config.rooms else []
        check_sounds([*self._noises, *self._rooms])

    def __call__(self, wave: Wave, rng: np.random.Generator) -> Wave:
        config, given = self._config, wave
        if config.time_warp_seconds:
            wave = _warped(wave, config.time_warp_seconds * SAMPLE_RATE, rng)
        if self._rooms and rng.random() < config.room_share:
            wave = _reverberated(wave, read_sound(self._rooms[rng.integers(len(self._rooms))]))
        if self._noises and rng.random() < config.noise_share:
            noise = read_sound(self._noises[rng.integers(len(self._noises))])
            noise = noise.take(rng.integers(len(noise)) + np.arange(len(wave)), mode="wrap")
            snr_db = rng.uniform(min(config.snr_db), max(config.snr_db))
            wave = wave + _as_loud(noise, wave) * 10 ** (-snr_db / 20)
        if wave is given and not config.peak:
            return wave
        peak = float(np.abs(wave).max()) + _TINY
        return (wave * ((config.peak or min(peak, 1)) / peak)).astype(np.float32)


def _warped(wave: Wave, most_samples: float, rng: np.random.Generator) -> Wave:
    """Time-warp: shift one point near the middle, and stretch the two sides to follow it."""
    last = len(wave) - 1
    centre = rng.uniform(0.25, 0.75) * last
    shift = rng.uniform(-1, 1) * min(most_samples, last / 20)
    samples = np.arange(len(wave))
    sources = np.interp(samples, [0, centre + shift, last], [0, centre, last])
    return np.asarray(np.interp(sources, samples, wave), np.float32)


def _reverberated(wave: Wave, response: Wave) -> Wave:
    """Convolve with a room impulse response. The direct path is not delayed, so timestamps hold."""
    size, delay = 1 << (len(wave) + len(response)).bit_length(), int(np.abs(response).argmax())
    echoed = np.fft.irfft(np.fft.rfft(wave, size) * np.fft.rfft(response, size))
    return _as_loud(echoed[delay : delay + len(wave)].astype(np.float32), wave)


def _as_loud(wave: Wave, reference: Wave) -> Wave:
    return wave * np.float32(np.linalg.norm(reference) / (np.linalg.norm(wave) + _TINY))
