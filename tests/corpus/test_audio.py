import tracemalloc
from itertools import starmap

import av
import numpy as np
import pytest
import soundfile
import soxr
from faster_whisper import decode_audio
from hypothesis import given
from hypothesis import strategies as st

from asrtune.corpus.audio import Span, cut
from asrtune.corpus.media import decode
from asrtune.corpus.rows import BadRow
from helpers import SENTENCES, audio_path, samples_of, speech

SPEECH = speech(SENTENCES[20])


def encode(path, container, codec, rate, layout):
    samples = soxr.resample(SPEECH, 16000, rate)
    with av.open(str(path), "w", format=container) as file:
        stream = file.add_stream(codec, rate, layout=layout)
        planes = np.tile(samples, (av.AudioLayout(layout).nb_channels, 1))
        frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux(stream.encode(frame) + stream.encode(None))


@pytest.mark.parametrize(
    "form",
    [
        ("ipod", "aac", 44100, "stereo"),
        ("mp3", "libmp3lame", 48000, "mono"),
        ("webm", "libopus", 48000, "stereo"),
        ("wav", "pcm_mulaw", 8000, "mono"),
        ("wav", "pcm_s24le", 96000, "5.1"),
        ("flac", "flac", 22050, "stereo"),
    ],
    ids=lambda form: form[1],
)
def test_audio_is_decoded_by_content_whatever_its_name(tmp_path, form):
    encode(tmp_path / "a", *form)
    decoded = samples_of((tmp_path / "a").rename(tmp_path / "it's 10:30, [a]=b;%d\\.wav")) / 32768
    assert abs(len(decoded) - len(SPEECH)) < 500
    assert np.corrcoef(decoded[:9000], SPEECH[:9000])[0, 1] > 0.95
    assert 0.8 < decoded.std() / SPEECH.std() < 1.2


@pytest.mark.parametrize("channels", [2, 3, 4, 10])
def test_every_channel_of_an_array_is_heard_at_one_level(tmp_path, channels):
    for name, kind in (("a.wav", "pcm_16"), ("b.wav", "float")):
        soundfile.write(tmp_path / name, np.tile(SPEECH[:, None], channels), 16000, kind)
        assert np.abs(samples_of(tmp_path / name) / 32768 - SPEECH).max() < 0.01


@pytest.mark.parametrize("length", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_the_length_is_measured_and_not_read_from_the_header(tmp_path, length):
    soundfile.write(tmp_path / "a.wav", SPEECH, 16000)
    content = bytearray((tmp_path / "a.wav").read_bytes())
    content[40:44] = length.to_bytes(4, "little")
    (tmp_path / "a.wav").write_bytes(content)
    assert len(samples_of(tmp_path / "a.wav")) == len(SPEECH)


def test_a_channel_that_is_not_there_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", SPEECH, 16000)
    with pytest.raises(BadRow, match="no such audio track"):
        samples_of(tmp_path / "a.wav", 1)


def write_silence(path, hours):
    """At 100 Hz, so that it is small."""
    soundfile.write(path, np.zeros(round(hours * 360_000), np.int16), 100)
    return path


def test_a_recording_past_the_limit_is_refused_before_most_of_it_is_decoded(tmp_path):
    seconds = 0
    with pytest.raises(BadRow, match="longer than 12 hours"):
        for block in decode(write_silence(tmp_path / "a.wav", 13)):
            seconds += len(block) / 16000
    assert seconds <= 600


def test_memory_does_not_grow_with_the_length_of_a_recording(tmp_path):
    path = write_silence(tmp_path / "a.wav", 1)  # 115 MB once decoded
    tracemalloc.start()
    lengths = [
        len(piece) for piece in cut(decode(path), [Span(n, n + 9.0) for n in range(0, 3590, 7)])
    ]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(lengths) == {9 * 16000} and peak < 10e6


@given(
    st.lists(
        st.tuples(st.integers(0, 120), st.none() | st.integers(1, 60)), min_size=1, max_size=8
    ),
    st.integers(1, 40),
)
def test_cutting_a_stream_equals_slicing_the_whole(spans, block):
    whole, spans = np.arange(100, dtype=np.int16), sorted(spans, key=lambda span: span[0])
    blocks = (whole[n : n + block] for n in range(0, 100, block))
    times = [(start / 16000, size and (start + size) / 16000) for start, size in spans]
    for (start, size), piece in zip(spans, cut(blocks, starmap(Span, times)), strict=True):
        if start >= 100:
            assert "outside its recording" in str(piece)
        else:
            np.testing.assert_array_equal(piece, whole[start : size and start + size])


def test_faster_whisper_reads_a_file_with_the_installed_pyav():
    """Users of the export give it paths, where asrtune itself gives it samples."""
    heard = decode_audio(str(audio_path("added")))
    assert np.corrcoef(heard, speech("added"))[0, 1] > 0.99
