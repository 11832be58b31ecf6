"""Decode audio in any container into a stream of 16 kHz mono samples.

`tracks` chooses the track, `timeline` places its frames where a player would, and `mixing` converts
them to mono. This package imports PyAV, so import it only where a file is opened.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import av
import numpy as np

from asrtune.corpus.audio import SAMPLE_RATE, Pcm
from asrtune.corpus.media.mixing import mono_samples
from asrtune.corpus.media.timeline import Timeline
from asrtune.corpus.media.tracks import choose_track
from asrtune.corpus.rows import ALL_CHANNELS, MAX_RECORDING_HOURS, BadRow

_BLOCK_SAMPLES = 30 * SAMPLE_RATE
_MAX_BLOCKS = MAX_RECORDING_HOURS * 3600 * SAMPLE_RATE // _BLOCK_SAMPLES
_LOOK_AHEAD_AT_BLOCK = 20
_LONG_FILE_BYTES = 2_000_000
_OPENING = {
    "protocol_whitelist": "file",  # a playlist could otherwise send the decoder to the network
    "max_probe_packets": "1",  # else searching a WAV for DTS takes ten times as long as reading it
}


def decode(
    path: str | Path, channel: int = ALL_CHANNELS, lang: str = "", notes: list[str] | None = None
) -> Iterator[Pcm]:
    """Yield the audio in 30 s blocks, then the rest. Of several tracks, prefer the one in `lang`.

    Remarks for the user are appended to `notes`. If the file is shorter than its header says, all
    its audio is yielded, and then `CutShort` is raised.
    """
    notes = [] if notes is None else notes
    try:
        with _open(path) as container:
            timeline = Timeline(container, choose_track(container, lang, notes))
            try:
                for number, block in enumerate(_in_blocks(mono_samples(timeline, channel))):
                    is_due = number == _LOOK_AHEAD_AT_BLOCK
                    if number > _MAX_BLOCKS or (is_due and _goes_past_the_limit(path)):
                        raise BadRow(f"recording is longer than {MAX_RECORDING_HOURS} hours")
                    yield block
            finally:  # also where the caller stops early
                notes += timeline.notes()
            timeline.require_whole(path)
    except av.FFmpegError as error:
        raise BadRow(f"audio cannot be decoded: {error.strerror}") from None


def stated_seconds(path: Path) -> float:
    """Return the duration in the file's header, or 0. It is accurate enough for a progress bar."""
    if path.is_file():  # reading a pipe would consume it
        with suppress(av.FFmpegError), _open(path) as container:
            return (container.duration or 0) / av.time_base
    return 0


def _open(path: str | Path) -> av.container.InputContainer:
    # Large WAV packets save time in Python, but make probing the first packet slower.
    is_long = os.path.isfile(path) and os.path.getsize(path) > _LONG_FILE_BYTES
    options = _OPENING | {"max_size": "65536" if is_long else "8192"}
    return av.open(f"file:{path}", "r", container_options=options, metadata_errors="replace")


def _in_blocks(parts: Iterator[Pcm]) -> Iterator[Pcm]:
    held, count = list[Pcm](), 0
    for part in parts:
        held.append(part)
        count += len(part)
        while count >= _BLOCK_SAMPLES:
            joined = np.concatenate(held)
            yield joined[:_BLOCK_SAMPLES]
            held, count = [joined[_BLOCK_SAMPLES:]], count - _BLOCK_SAMPLES
    if count:
        yield np.concatenate(held)


def _goes_past_the_limit(path: str | Path) -> bool:
    """Return whether audio exists past the length limit. Seek there, as the header may be wrong."""
    limit = MAX_RECORDING_HOURS * 3600
    if Path(path).is_file():
        with suppress(av.FFmpegError), _open(path) as container:
            if (container.duration or 0) > limit * av.time_base:
                container.seek(limit * av.time_base)
                began = (container.start_time or 0) / av.time_base
                return any((f.time or 0) - began > limit for f in container.decode(audio=0))
    return False
