"""Where speech begins, by Silero's voice activity detector.

Its weights are run here in NumPy. Its own runtimes are torch, which stage 1 does without, and
ONNX Runtime, which reports to its maker.
"""

import math
from functools import cache
from importlib.metadata import distribution

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from safetensors.numpy import load_file

from asrtune.corpus.audio import Wave

FRAME_SAMPLES = 512
_CONTEXT_SAMPLES = 64
_FFT_SAMPLES = 256
_FRAMES_AT_ONCE = 200  # which stay in the cache
_STRETCH_FRAMES = 1000
_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}
_THRESHOLD = (
    0.35  # below its makers' 0.5: a pause that is lost costs less than a word taken for one
)

Floats = NDArray[np.float32]


def first_speech(audio: Wave) -> int | None:
    """The sample at which it begins."""
    frames = np.flatnonzero(speech_probabilities(audio) > _THRESHOLD)
    return int(frames[0]) * FRAME_SAMPLES if len(frames) else None


def speech_probabilities(audio: Wave) -> Floats:
    """For each whole frame."""
    if len(audio) < FRAME_SAMPLES:
        return np.zeros(0, np.float32)
    w = _weights()
    padded = np.pad(audio, (_CONTEXT_SAMPLES, 0))  # a frame sees a little of the one before it
    frames = sliding_window_view(padded, _CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES]
    parts = np.array_split(frames, len(frames) // _FRAMES_AT_ONCE + 1)
    inputs = np.concatenate(list(map(_encode, parts))) @ w["lstm_cell.weight_ih"].T
    inputs += w["lstm_cell.bias_ih"] + w["lstm_cell.bias_hh"]
    states = np.maximum(_lstm(inputs), 0)
    return _sigmoid(states @ w["final_conv.weight"].ravel() + w["final_conv.bias"])


def _lstm(inputs: Floats) -> Floats:
    """The LSTM. Long audio runs as several stretches side by side, each of which starts afresh."""
    count, size = len(inputs), inputs.shape[1] // 4
    stretches = math.ceil(count / _STRETCH_FRAMES)
    steps = np.pad(inputs, ((0, -count % stretches), (0, 0))).reshape(stretches, -1, 4 * size)
    recurrent = np.ascontiguousarray(_weights()["lstm_cell.weight_hh"].T)
    hidden = cell = np.zeros((stretches, size), np.float32)
    states = []
    for rows in steps.swapaxes(0, 1):
        gates = np.add(rows, hidden @ recurrent).reshape(stretches, 4, size).swapaxes(0, 1)
        let_in, kept, _, let_out = _sigmoid(gates)
        cell = kept * cell + let_in * np.tanh(gates[2])
        hidden = let_out * np.tanh(cell)
        states.append(hidden)
    return np.stack(states, axis=1).reshape(-1, size)[:count]


def _encode(frames: Floats) -> Floats:
    """One vector for each."""
    w = _weights()
    frames = np.pad(frames, ((0, 0), (0, _CONTEXT_SAMPLES)), mode="reflect")
    spectra = _convolve(frames[:, :, None], w["stft_conv.weight"], _FFT_SAMPLES // 2)
    x: Floats = np.sqrt(np.add(*np.split(np.square(spectra), 2, axis=2)))
    for name, stride in _STRIDES.items():
        x = _convolve(np.pad(x, ((0, 0), (1, 1), (0, 0))), w[f"{name}.weight"], stride)
        x = np.maximum(x + w[f"{name}.bias"], 0)
    return x[:, 0]


def _convolve(x: Floats, kernel: Floats, stride: int) -> Floats:
    """`x` is (frames, time, channels), and `kernel` is (outputs, channels, width)."""
    patches = sliding_window_view(x, kernel.shape[2], axis=1)[:, ::stride]
    return np.tensordot(patches, kernel, ([2, 3], [1, 2]))


def _sigmoid(x: Floats) -> Floats:
    return np.asarray((1 + np.tanh(x / 2)) / 2)


@cache
def _weights() -> dict[str, Floats]:
    """Importing the package would import torch."""
    file = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    return load_file(str(file))
