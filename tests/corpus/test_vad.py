"""The voice activity detector in NumPy, beside Silero's own model."""

import numpy as np
import pytest
import torch
from silero_vad import load_silero_vad

from asrtune.corpus.vad import FRAME_SAMPLES, speech_probabilities
from helpers import SENTENCES, write_recording


@pytest.mark.parametrize("seconds", [30, 120])
def test_it_gives_the_probabilities_of_the_packaged_model(tmp_path, seconds):
    """Past 32 s, ours starts its LSTM afresh, which may change the next few frames."""
    audio, _ = write_recording(
        tmp_path / "talk", [p for name in SENTENCES[:50] for p in (0.7, name)]
    )
    audio = audio[: seconds * 16000 // FRAME_SAMPLES * FRAME_SAMPLES]
    theirs = load_silero_vad(onnx=True).audio_forward(torch.from_numpy(audio), 16000)[0].numpy()
    ours = speech_probabilities(audio)
    np.testing.assert_allclose(ours[:900], theirs[:900], atol=1e-3)
    assert np.mean((ours > 0.35) != (theirs > 0.35)) < 0.005 and 0.3 < np.mean(ours > 0.35) < 0.9
