"""Audio in any container, as a stream of 16 kHz mono samples.

PyAV is imported when a file is opened, since training and decoding of prepared clips open none.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrtune.corpus.rows import ALL_CHANNELS, MAX_RECORDING_HOURS, BadRow

SAMPLE_RATE = 16_000
FULL_SCALE = 32768
_BLOCK_SAMPLES = 30 * SAMPLE_RATE
_LOOK_AHEAD_AT_BLOCK = 20
_MAX_OVERSHOOT_SECONDS = 0.5  # as Kaldi's extract-segments allows
_MICROSECONDS = 1_000_000  # in which FFmpeg gives a container's times
_TOO_LONG = f"recording is longer than {MAX_RECORDING_HOURS} hours"
_OPENING = {
    "protocol_whitelist": "file",  # a playlist could otherwise send the decoder to the network
    "max_probe_packets": "1",  # else searching a WAV for DTS takes ten times as long as reading it
}

Pcm = NDArray[np.int16]
Wave = NDArray[np.float32]  # between -1 and 1


def decode(path: str | Path, channel: int = ALL_CHANNELS) -> Iterator[Pcm]:
    """The whole chain is one FFmpeg filter graph, so that no packet passes through Python."""
    import av

    graph = av.filter.Graph()
    graph.threads = 1
    options = ":".join(f"{name}={value}" for name, value in _OPENING.items())
    try:
        chain = [graph.add("amovie", filename=f"file:{path}", format_opts=options, dec_threads="1")]
        if channel != ALL_CHANNELS:
            chain.append(graph.add("channelmap", map=str(channel), channel_layout="mono"))
        chain.append(graph.add("aformat", f"f=s16:cl=mono:r={SAMPLE_RATE}"))
        graph.link_nodes(*chain, graph.add("abuffersink")).configure()
        graph.set_audio_frame_size(_BLOCK_SAMPLES)
        for number in range(MAX_RECORDING_HOURS * 3600 * SAMPLE_RATE // _BLOCK_SAMPLES + 1):
            if number == _LOOK_AHEAD_AT_BLOCK and _look_into(path, _goes_past_the_limit):
                break
            yield graph.pull().to_ndarray()[0].astype(np.int16, copy=False)
    except av.EOFError:
        return
    except av.FFmpegError as error:
        cause = "no such audio track" if isinstance(error, av.ArgumentError) else error.strerror
        raise BadRow(f"audio cannot be decoded: {cause}") from None
    raise BadRow(_TOO_LONG)


def stated_seconds(path: Path) -> float:
    """As its header has it, which is good enough for a progress bar."""
    if not path.is_file():  # looking into a pipe would empty it
        return 0
    return _look_into(path, lambda container: (container.duration or 0) / _MICROSECONDS) or 0


def _look_into[Answer](path: str | Path, ask: Callable[[Any], Answer]) -> Answer | None:
    """Return what `ask` finds in the open file, or None if that cannot be read."""
    import av

    unreadable = av.FFmpegError, UnicodeError  # the second, for a tag that is not UTF-8
    with suppress(*unreadable), av.open(f"file:{path}", "r", options=_OPENING) as container:
        return ask(container)
    return None


def _goes_past_the_limit(container: Any) -> bool:
    """By seeking there, since a header may lie."""
    limit = MAX_RECORDING_HOURS * 3600
    if (container.duration or 0) <= limit * _MICROSECONDS:
        return False
    container.seek(limit * _MICROSECONDS)
    began = (container.start_time or 0) / _MICROSECONDS
    return any((frame.time or 0) - began > limit for frame in container.decode(audio=0))


class Span(NamedTuple):
    start: float
    end: float | None
    may_overshoot: bool = False  # if so, it gets what there is, which may be nothing


def cut(blocks: Iterator[Pcm], spans: Iterable[Span]) -> Iterator[Pcm | BadRow]:
    """The samples of each span, or why it has none. Spans come in the order of their starts.

    Only the current span is held, so a recording of hours takes no more memory than a short one.
    """
    held, position, fault = np.empty(0, np.int16), 0, None  # `held` ends at `position`
    for start, end, may_overshoot in spans:
        first, last = round(start * SAMPLE_RATE), None if end is None else round(end * SAMPLE_RATE)
        wanted, parts = math.inf if last is None else last, [held]
        try:
            while position < wanted and (block := next(blocks, None)) is not None:
                parts = [*parts, block] if position > first else [block]
                position += len(block)
        except BadRow as error:
            fault = error
        held = np.concatenate(parts) if len(parts) > 1 else parts[0]
        held = held[max(first - (position - len(held)), 0) :]
        seconds = position / SAMPLE_RATE
        piece = held if last is None else held[: last - first]
        if fault and position < wanted:
            yield fault
        elif not position:
            yield BadRow("audio is empty")
        elif not may_overshoot and (
            not len(piece) or (end or 0) > seconds + _MAX_OVERSHOOT_SECONDS
        ):
            span = f"from {start:g} to {seconds if end is None else end:g} s"
            yield BadRow(f"outside its recording: {span}, of {seconds:.2f} s")
        else:
            yield piece


def to_wave(samples: Pcm) -> Wave:
    return samples.astype(np.float32) / np.float32(FULL_SCALE)


def padded(audio: Wave, seconds: float) -> Wave:
    return np.pad(audio, (0, round(seconds * SAMPLE_RATE) - len(audio)))
