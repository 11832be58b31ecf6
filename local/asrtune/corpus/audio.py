"""Audio in any container in; 16 kHz mono FLAC in Kaldi arks out."""

import io
import subprocess
from pathlib import Path
from typing import BinaryIO

import av
import kaldiio
import numpy as np
import soundfile
from numpy.typing import NDArray

from asrtune.corpus.rows import BadRow, Clip, Recording

SAMPLE_RATE = 16_000
MAX_RECORDING_HOURS = 12
_MAX_OVERSHOOT_SECONDS = 0.5  # as Kaldi's extract-segments allows
_FULL_SCALE = 32768

Pcm = NDArray[np.int16]
Wave = NDArray[np.float32]  # between -1 and 1


def decode(recording: Recording) -> Pcm:
    if recording.kind == "file":
        return _decode_stream(recording.path)
    if recording.kind == "command":
        return _decode_stream(io.BytesIO(_run(recording.detail, recording.path)))
    rate, samples = read_ark(recording.path, int(recording.detail))
    wav = io.BytesIO()
    soundfile.write(wav, samples, rate, format="wav")
    return _decode_stream(io.BytesIO(wav.getvalue()))


def cut(samples: Pcm, clip: Clip) -> Pcm:
    seconds = len(samples) / SAMPLE_RATE
    end = seconds if clip.end is None else clip.end
    piece = samples[round(clip.start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]
    if end > seconds + _MAX_OVERSHOOT_SECONDS or not len(piece):
        raise BadRow(f"from {clip.start:g} to {end:g} s is outside a recording of {seconds:.2f} s")
    return piece


def append_to_ark(ark: BinaryIO, key: str, samples: Pcm) -> int:
    """Returns the offset that wav.scp needs."""
    offset = ark.tell() + len(key.encode()) + 1
    entry = {key: (SAMPLE_RATE, samples)}
    kaldiio.save_ark(ark, entry, write_function="soundfile", write_kwargs={"format": "flac"})
    return offset


def read_ark(path: str | Path, offset: int) -> tuple[int, Pcm]:
    with open(path, "rb") as ark:
        ark.seek(offset)
        # kaldiio would unpickle an entry that asks for it, so look first.
        if not ark.read(5).startswith((b"RIFF", b"AUDIO")):
            raise BadRow(f"no audio at {path}:{offset}")
        ark.seek(offset)
        try:
            rate, samples = kaldiio.matio.read_kaldi(ark, load_kwargs={"dtype": "int16"})
        except (RuntimeError, ValueError, EOFError, kaldiio.python_wave.Error) as error:
            raise BadRow(f"damaged audio at {path}:{offset}: {error}") from None
    if samples.dtype == np.uint8:
        samples = (samples.astype(np.int16) - 128) * 256
    return rate, samples


def to_wave(samples: Pcm) -> Wave:
    return samples.astype(np.float32) / np.float32(_FULL_SCALE)


def _decode_stream(source: str | BinaryIO) -> Pcm:
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE, frame_size=SAMPLE_RATE)
    pcm = bytearray()
    try:
        # A playlist could otherwise send the decoder to the network.
        local = {"protocol_whitelist": "file"}
        with av.open(source, "r", options=local, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise BadRow("no audio track")
            for frame in container.decode(audio=0):
                for piece in resampler.resample(frame):
                    pcm += piece.to_ndarray().data
                if len(pcm) > MAX_RECORDING_HOURS * 3600 * SAMPLE_RATE * 2:
                    raise BadRow(f"recording is longer than {MAX_RECORDING_HOURS} hours")
            for piece in resampler.resample(None):
                pcm += piece.to_ndarray().data
    except (av.FFmpegError, ValueError) as error:
        raise BadRow(f"audio cannot be decoded: {getattr(error, 'strerror', error)}") from None
    if not pcm:
        raise BadRow("audio is empty")
    return np.frombuffer(pcm, np.int16)


def _run(command: str, folder: str) -> bytes:
    bash = ["bash", "-o", "pipefail", "-c", command]
    result = subprocess.run(bash, cwd=folder, capture_output=True, check=False)
    if result.returncode:
        stderr = result.stderr.decode(errors="replace")[-300:]
        raise BadRow(f"wav.scp command `{command}` exited {result.returncode}: {stderr}")
    return result.stdout
