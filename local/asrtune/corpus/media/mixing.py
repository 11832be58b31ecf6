"""Convert a track's frames, of any sample rate and channel layout, to 16 kHz mono."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, groupby
from typing import Any

import av
import numpy as np
from av.audio.frame import format_dtypes
from numpy.typing import NDArray

from asrtune.corpus.audio import SAMPLE_RATE, Pcm
from asrtune.corpus.rows import ALL_CHANNELS, FIRST_OR_SECOND_CHANNEL, BadRow

_CHUNK_SECONDS = 3  # a longer chunk does not fit in the CPU cache
_ANALYSIS_RATE = 4000
_FAINT_SHARE = 0.01  # of the strongest channel's power, below which a channel may be lost
_SILENT_POWER = 1e-8
_ALIKE_CORRELATION = 0.2
_LEAST_SHARE = 0.3  # the fraction of an equal share of the mix that each channel must keep

Floats = NDArray[np.float32]


def mono_samples(timeline: Iterable[av.AudioFrame | float], channel: int) -> Iterator[Pcm]:
    """Yield the samples of one channel, or of a mix that keeps the speech of every channel."""
    chunks = (c if isinstance(c, float) else _narrowed(c, channel) for c in _chunks(timeline))
    for kind, run in groupby(chunks, _kind):
        if kind and kind[:2] == (SAMPLE_RATE, "s16") and av.AudioLayout(kind[2]).nb_channels == 1:
            yield from (_planes(frame)[0] for frame in run)
        elif kind:
            yield from _converted(run, f"f=s16:cl=mono:r={SAMPLE_RATE}")
        else:
            yield from _silence(sum(run))  # type: ignore[arg-type]


def _kind(item: av.AudioFrame | float) -> tuple[int, str, str] | None:
    """Return a frame's rate, format and layout: fixed for a resampler, but not within a file."""
    if isinstance(item, float):
        return None
    return item.sample_rate, item.format.name, item.layout.name


def _chunks(timeline: Iterable[av.AudioFrame | float]) -> Iterator[av.AudioFrame | float]:
    """Join frames into a few long ones, since Python's overhead is per frame."""
    for kind, run in groupby(timeline, _kind):
        if not kind:
            yield from run
            continue
        joined: Any = av.AudioFifo()
        most = _CHUNK_SECONDS * kind[0]
        for frame in run:
            frame.pts = None  # type: ignore[union-attr]
            joined.write(frame)
            if joined.samples >= most:
                yield joined.read()
        if joined.samples:
            yield joined.read()


def _converted(frames: Iterator[Any], wanted: str) -> Iterator[Any]:
    """Pass frames of one kind through FFmpeg's resampler, and yield the samples that come out."""
    first, graph = next(frames), av.filter.Graph()
    graph.threads = 1
    kind = f"sample_fmt={first.format.name}:channel_layout={first.layout.name}"
    source = graph.add("abuffer", f"sample_rate={first.sample_rate}:{kind}")
    graph.link_nodes(source, graph.add("aformat", wanted), graph.add("abuffersink")).configure()
    for frame in chain([first], frames, [None]):
        source.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield _planes(graph.pull())[0]


def _silence(seconds: float) -> Iterator[Pcm]:
    total, most = round(seconds * SAMPLE_RATE), _CHUNK_SECONDS * SAMPLE_RATE
    return (np.zeros(min(most, total - start), np.int16) for start in range(0, total, most))


def _narrowed(frame: av.AudioFrame, channel: int) -> av.AudioFrame:
    """Select `channel`, or keep all for FFmpeg to mix, or mix here if FFmpeg would lose speech."""
    count = frame.layout.nb_channels
    if channel == FIRST_OR_SECOND_CHANNEL and count > 1:
        raise BadRow(f"channel 1 may be the first or the second of {count}: write A or B")
    if channel >= count:
        raise BadRow(f"audio cannot be decoded: no such audio track or channel: it has {count}")
    if count == 1:
        return frame
    planes = _planes(frame)
    if channel != ALL_CHANNELS:
        return _frame(planes[channel], frame.format.packed.name, frame.sample_rate)
    # Differencing emphasises the speech band, so that a subwoofer's rumble does not count.
    step = max(frame.sample_rate // _ANALYSIS_RATE, 1)
    changes = np.diff(_as_floats(np.array([plane[::step] for plane in planes])))
    covariance = changes @ changes.T / max(changes.shape[1], 1)
    powers = covariance.diagonal()
    matters = powers > max(_FAINT_SHARE * powers.max(), _SILENT_POWER)
    weights = _usual_weights(frame.layout.name)
    if weights is not None:
        gains = (covariance @ weights)[matters] / powers[matters]
        if (abs(gains) >= _LEAST_SHARE / count).all():
            return frame
    signs = _signs(covariance) * matters
    mix = (signs / max(int(matters.sum()), 1)).astype(np.float32) @ _as_floats(np.array(planes))
    return _frame(mix, "flt", frame.sample_rate)


def _signs(covariance: Floats) -> NDArray[np.int64]:
    """Return +1 or -1 per channel, so that those carrying the strongest sound do not cancel.

    The first of those channels gets +1, so the mix's polarity does not flip between chunks.
    """
    powers = covariance.diagonal()
    shared = covariance[powers.argmax()]
    is_alike = abs(shared) > _ALIKE_CORRELATION * np.sqrt(powers * powers.max())
    return np.where(is_alike & (shared * shared[is_alike.argmax()] < 0), -1, 1)


@cache
def _usual_weights(layout: str) -> Floats | None:
    """Measure each channel's weight in FFmpeg's downmix (0 for an LFE), or None if it has none."""
    count = av.AudioLayout(layout).nb_channels
    one_at_a_time = np.eye(count, dtype=np.int16) << 14  # at half of full scale
    try:
        frame = _frame(one_at_a_time, "s16", SAMPLE_RATE, layout)
        return _as_floats(np.concatenate(list(_converted(iter([frame]), "f=s16:cl=mono")))) * 2
    except av.FFmpegError:
        return None


def _planes(frame: Any) -> list[NDArray[Any]]:
    """Return a view of each channel's samples. `to_ndarray` would copy them."""
    kind, count = format_dtypes[frame.format.name], frame.layout.nb_channels
    if frame.format.is_planar:
        return [np.frombuffer(plane, kind, frame.samples) for plane in frame.planes]
    return list(np.frombuffer(frame.planes[0], kind, frame.samples * count).reshape(-1, count).T)


def _as_floats(samples: NDArray[Any]) -> Floats:
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    full_scale = np.float32(2 ** (8 * samples.itemsize - 1))
    return samples.astype(np.float32) / full_scale - (samples.dtype.kind == "u")


def _frame(
    samples: NDArray[Any], sample_format: str, rate: int, layout: str = "mono"
) -> av.AudioFrame:
    row = np.ascontiguousarray(samples).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(row, sample_format, layout)
    frame.sample_rate = rate
    return frame
