"""Find where speech begins, with Silero's voice activity detector (VAD).

The model is run in NumPy. Its official runtimes are torch, which stage 1 does not import, and ONNX
Runtime, which sends telemetry.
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
_FRAMES_AT_ONCE = 200  # few enough to stay in the CPU cache
_STRETCH_FRAMES = 1000
_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}
# Lower than Silero's 0.5, because losing a pause costs less than mistaking a word for a pause.
_THRESHOLD = 0.35

Floats = NDArray[np.float32]


def first_speech(audio: Wave) -> int | None:
    """Return the index of the first sample of speech, or None."""
    frames = np.flatnonzero(speech_probabilities(audio) > _THRESHOLD)
    return int(frames[0]) * FRAME_SAMPLES if len(frames) else None


def speech_probabilities(audio: Wave) -> Floats:
    """Return the probability of speech in each complete frame of `FRAME_SAMPLES` samples."""
    if len(audio) < FRAME_SAMPLES:
        return np.zeros(0, np.float32)
    w = _weights()
    padded = np.pad(audio, (_CONTEXT_SAMPLES, 0))  # each frame includes the end of the last
    frames = sliding_window_view(padded, _CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES]
    parts = np.array_split(frames, len(frames) // _FRAMES_AT_ONCE + 1)
    inputs = np.concatenate(list(map(_encode, parts))) @ w["lstm_cell.weight_ih"].T
    inputs += w["lstm_cell.bias_ih"] + w["lstm_cell.bias_hh"]
    states = np.maximum(_lstm(inputs), 0)
    return _sigmoid(states @ w["final_conv.weight"].ravel() + w["final_conv.bias"])


def _lstm(inputs: Floats) -> Floats:
    """Run the LSTM. Long audio is batched as several stretches, each from a zero state."""
    count, size = len(inputs), inputs.shape[1] // 4
    stretches = math.ceil(count / _STRETCH_FRAMES)
    steps = np.pad(inputs, ((0, -count % stretches), (0, 0))).reshape(stretches, -1, 4 * size)
    recurrent = np.ascontiguousarray(_weights()["lstm_cell.weight_hh"].T)
    hidden = cell = np.zeros((stretches, size), np.float32)
    states = []
    for rows in steps.swapaxes(0, 1):
        gates = np.add(rows, hidden @ recurrent).reshape(stretches, 4, size).swapaxes(0, 1)
        input_gate, forget_gate, _, output_gate = _sigmoid(gates)
        cell = forget_gate * cell + input_gate * np.tanh(gates[2])
        hidden = output_gate * np.tanh(cell)
        states.append(hidden)
    return np.stack(states, axis=1).reshape(-1, size)[:count]


def _encode(frames: Floats) -> Floats:
    """Encode each frame as one input vector for the LSTM."""
    w = _weights()
    frames = np.pad(frames, ((0, 0), (0, _CONTEXT_SAMPLES)), mode="reflect")
    spectra = _convolve(frames[:, :, None], w["stft_conv.weight"], _FFT_SAMPLES // 2)
    x: Floats = np.sqrt(np.add(*np.split(np.square(spectra), 2, axis=2)))
    for name, stride in _STRIDES.items():
        x = _convolve(np.pad(x, ((0, 0), (1, 1), (0, 0))), w[f"{name}.weight"], stride)
        x = np.maximum(x + w[f"{name}.bias"], 0)
    return x[:, 0]


def _convolve(x: Floats, kernel: Floats, stride: int) -> Floats:
    """Convolve `x` (frames, time, channels) with `kernel` (outputs, channels, width) over time."""
    patches = sliding_window_view(x, kernel.shape[2], axis=1)[:, ::stride]
    return np.tensordot(patches, kernel, ([2, 3], [1, 2]))


def _sigmoid(x: Floats) -> Floats:
    return np.asarray((1 + np.tanh(x / 2)) / 2)


@cache
def _weights() -> dict[str, Floats]:
    """Load the weights from silero-vad's files, since importing it would import torch."""
    file = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    return load_file(str(file))
