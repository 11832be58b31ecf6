"""Read and write audio in Kaldi ark files."""

from pathlib import Path
from typing import BinaryIO

import kaldiio
import numpy as np

from asrtune.corpus.audio import SAMPLE_RATE, Pcm
from asrtune.corpus.rows import BadRow


def append_to_ark(ark: BinaryIO, key: str, samples: Pcm) -> int:
    """Append the samples as FLAC, and return the byte offset for their wav.scp entry."""
    offset = ark.tell() + len(key.encode()) + 1
    entry = {key: (SAMPLE_RATE, samples)}
    kaldiio.save_ark(ark, entry, write_function="soundfile", write_kwargs={"format": "flac"})
    return offset


def read_ark(path: str | Path, offset: int) -> tuple[int, Pcm]:
    with open(path, "rb") as ark:
        ark.seek(offset)
        # kaldiio would unpickle an entry that asks for it, so check the entry's type first.
        if not ark.read(5).startswith((b"RIFF", b"AUDIO")):
            raise BadRow(f"no audio in the ark: {path}:{offset}")
        ark.seek(offset)
        try:
            rate, samples = kaldiio.matio.read_kaldi(ark, load_kwargs={"dtype": "int16"})
        except (RuntimeError, ValueError, EOFError, kaldiio.python_wave.Error) as error:
            raise BadRow(f"damaged audio in the ark: {path}:{offset}: {error}") from None
    if samples.dtype == np.uint8:
        samples = (samples.astype(np.int16) - 128) * 256
    return rate, samples
