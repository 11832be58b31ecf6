"""Load the audio for augmentation: noise recordings and room impulse responses."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from asrtune.corpus.audio import Wave, to_wave
from asrtune.corpus.kaldi import read_entries
from asrtune.corpus.readers.paths import has_audio_suffix
from asrtune.corpus.rows import BadRow
from asrtune.errors import UserError

_MAX_BLOCKS = 10  # of 30 s each; the rest of a longer recording is not used


def audio_files(folder: Path) -> list[Path]:
    """Return the audio files at any depth under `folder`, skipping hidden files and folders."""
    named = (path for path in folder.rglob("[!.]*") if has_audio_suffix(path.name))
    seen = (path for path in named if "/." not in f"/{path.relative_to(folder)}")
    return sorted(path for path in seen if not path.is_dir())


def list_sounds(source: Path) -> list[Path]:
    """List the files in `source`: a folder, one audio file, or an ESPnet-style `wav.scp`."""
    if source.is_dir():
        files = audio_files(source)
    elif not source.exists():
        raise UserError(f"augment: {source} does not exist.")
    elif has_audio_suffix(source.name):
        files = [source]
    else:
        files = [source.parent / (value or key) for key, value, _ in read_entries(source)]
    if not files:
        raise UserError(f"augment: {source} holds no audio.")
    return files


def check_sounds(files: Sequence[Path]) -> None:
    """Decode every file before training, so that a bad one cannot stop training halfway."""
    for file in files:
        read_sound(file)


@lru_cache(maxsize=16)
def read_sound(file: Path) -> Wave:
    from asrtune.corpus.media import decode

    try:
        blocks = list(islice(decode(file), _MAX_BLOCKS))
    except BadRow as fault:
        raise UserError(f"augment: {file}: {fault}. Remove or mend it.") from None
    if not any(block.any() for block in blocks):
        raise UserError(f"augment: {file} is silent. Remove it.")
    return to_wave(np.concatenate(blocks))
