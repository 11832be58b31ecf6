"""Place a track's frames at their playback times, and detect missing or damaged audio."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from asrtune.corpus.rows import BadRow, CutShort

# In other formats, a frame's time is only the count of the samples before it.
_WITH_A_CLOCK = {"avi", "flv", "matroska", "mov", "mpeg", "mpegts", "ogg"}
_BROADCAST = {"mpeg", "mpegts"}  # their timestamps may jump where two recordings are joined
_WITH_A_LENGTH = {"flac", "matroska", "mov", "mp3", "nistsphere"}
_JITTER_SECONDS, _START_JITTER_SECONDS = 0.1, 0.03
_MAX_OVERLAP_SECONDS = 1  # timestamps that go back further have been restarted
_MAX_BROADCAST_GAP_SECONDS = 10  # as in FFmpeg
_MP3_HEADER_BYTES = 1500  # the frame before the first, in which an encoder states the length
_MP3_SIZE = re.compile(rb"(?:(?:Xing|Info).{8}|VBRI.{6})(.{4})", re.DOTALL)
_UNKNOWN_SIZE = 0x7F00_0000  # sizes from here up are placeholders, written when piping


class Timeline:
    """An iterable of a track's frames, with a float number of seconds for each silent gap."""

    def __init__(self, container: Any, track: Any) -> None:
        self._container, self._track = container, track
        self._format = container.format.name.partition(",")[0]
        self._origin = max(container.start_time or 0, 0) / av.time_base  # the timestamp of 0 s
        self._seconds = 0.0  # the duration yielded so far
        self._damaged: list[float] = []  # the time of each damaged packet
        self._first: Any = None  # the first packet that is not empty
        self._last: Any = None

    def __iter__(self) -> Iterator[av.AudioFrame | float]:
        if not self._track.codec_context:
            raise BadRow("audio cannot be decoded: its codec is not known")
        self._track.codec_context.thread_count = 1
        has_clock = self._format in _WITH_A_CLOCK
        for frame in self._frames(has_clock):
            if isinstance(frame, float):
                self._seconds += frame
                yield frame
                continue
            if has_clock and (lateness := self._lateness(frame)):
                if lateness < 0:
                    continue
                self._seconds += lateness
                yield lateness
            self._seconds += frame.samples / frame.sample_rate
            yield frame

    def notes(self) -> list[str]:
        if not self._damaged:
            return []
        count, first = len(self._damaged), self._damaged[0]
        return [f"damaged packets are skipped: {count}, the first at {first:.1f} s"]

    def require_whole(self, path: str | Path) -> None:
        """Once iterated, raise `CutShort` if the file's header announces more than it has."""
        if self._last is not None and (missing := self._missing_seconds(path)) > _JITTER_SECONDS:
            whole = self._seconds + missing
            raise CutShort(f"audio is cut short: it ends at {self._seconds:.1f} s of {whole:.1f} s")

    def _frames(self, has_clock: bool) -> Iterator[av.AudioFrame | float]:
        """Yield frames, replacing a damaged packet with silence unless timestamps show the gap."""
        any_decoded = False
        for packet in self._container.demux(self._track):
            if packet.size:  # the last is empty, and only flushes the decoder
                self._first, self._last = self._first or packet, packet
            try:
                yield from (frames := packet.decode())
                any_decoded = any_decoded or bool(frames)
            except av.FFmpegError as error:
                if not (packet.size or any_decoded):
                    raise BadRow(f"audio cannot be decoded: {error.strerror}") from None
                self._damaged.append(self._seconds)
                if not has_clock and any_decoded:
                    yield float((packet.duration or 0) * self._track.time_base)
        if self._damaged and not any_decoded:
            raise BadRow("audio cannot be decoded: every packet is damaged")

    def _lateness(self, frame: av.AudioFrame) -> float:
        """Return how long after the last frame's end this one begins, if that is beyond jitter."""
        if (time := frame.time) is None:
            return 0
        lateness = time - self._origin - self._seconds
        if (
            -_JITTER_SECONDS
            < lateness
            < (_JITTER_SECONDS if self._seconds else _START_JITTER_SECONDS)
        ):
            return 0
        is_join = (
            self._format in _BROADCAST and self._seconds and lateness > _MAX_BROADCAST_GAP_SECONDS
        )
        if is_join or lateness < -_MAX_OVERLAP_SECONDS:
            self._origin += lateness
            return 0
        return lateness

    def _missing_seconds(self, path: str | Path) -> float:
        track, last = self._track, self._last
        if not os.path.isfile(path):  # a pipe can be read only once
            return 0
        if self._format in ("wav", "aiff"):  # FFmpeg would measure the length
            return self._seconds * _missing_share(path)
        if self._format not in _WITH_A_LENGTH or last.pts is None:
            return 0
        missing = self._stated_seconds() - float(
            (last.pts + (last.duration or 0)) * track.time_base
        )
        if self._format == "mp3" and missing > 0:
            first = self._first.pos
            if _stated_mp3_bytes(path, first) <= os.path.getsize(path) - max(
                first - _MP3_HEADER_BYTES, 0
            ):
                return 0  # the length was a guess from the bit rate, as it is for joined files
        return missing

    def _stated_seconds(self) -> float:
        """Return the track's stated duration. Matroska has only the file's, except in tags."""
        track, container = self._track, self._container
        if self._format != "matroska":
            return float((track.duration or 0) * track.time_base)
        return float(container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _missing_share(path: str | Path) -> float:
    """Return the bytes that a WAV or AIFF file lacks, as a share of those it has."""
    with open(path, "rb") as file:
        head, size = file.read(8), os.fstat(file.fileno()).st_size
    stated = int.from_bytes(head[4:], "little" if head.startswith(b"RIFF") else "big")
    return (stated + len(head) - size) / size if stated < _UNKNOWN_SIZE else 0


def _stated_mp3_bytes(path: str | Path, first_packet: int) -> int:
    """Return the size in the encoder's header, or 0 if there is none."""
    with open(path, "rb") as file:
        file.seek(start := max(first_packet - _MP3_HEADER_BYTES, 0))
        found = _MP3_SIZE.search(file.read(first_packet - start))
    return int.from_bytes(found[1]) if found else 0
