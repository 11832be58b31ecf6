"""Packs several clips into one window: as they lie in their recording, or joined by pauses."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrtune.config import WindowConfig
from asrtune.models.targets import TargetEncoder
from asrtune.models.window import ABRIDGED_SILENCE_SECONDS, Padding
from asrtune.training.examples import Shapes

_PAUSE_SECONDS = (0.1, 0.35, 3.0)  # the minimum, the mean of a random addition, and the maximum
_OPEN_PACKS = 8
_TIME_TOKENS = 2  # timestamp tokens for each clip of a pack: its start and its end
# A window of a long recording mostly begins in a pause, and ends in the middle of a clip.
_LEAD_IN_SHARE, _CUT_OFF_SHARE = 0.6, 0.8


class Placement(NamedTuple):
    example: int  # the number of the clip that is placed in a window
    speed: float
    seconds: float  # at that speed
    start: float = 0.0  # seconds into the window

    @property
    def end(self) -> float:
        return self.start + self.seconds


class Fill(NamedTuple):
    """Non-speech in a window: the pause after an example, or synthetic noise in its language."""

    example: int
    start: float
    seconds: float
    skip: float = 0.0  # seconds to skip at the start of the pause


@dataclass
class WindowPlan:
    """The layout of one training window, before any audio is read."""

    seconds: float
    clips: list[Placement]
    abridged: bool = False
    timestamps: bool = False
    cut_off: Placement | None = None  # a clip that runs past the window's end, and has no labels
    fills: list[Fill] = field(default_factory=list)
    recorded: bool = False  # whether the window is one continuous stretch of a recording

    @classmethod
    def of(
        cls,
        clips: list[Placement],
        fit: Padding,
        target_encoder: TargetEncoder,
        fill: Fill | None = None,
    ) -> "WindowPlan":
        """Plan a window for `clips`, or for a `fill` alone, padded as `fit` says."""
        seconds = target_encoder.window(fill.seconds if fill else clips[-1].end, fit)
        abridged = fit == "abridged" and seconds < target_encoder.window_seconds
        return cls(seconds, clips, abridged, fills=[fill] if fill else [])


@dataclass
class Pack:
    lang: int
    limit_seconds: float
    recorded: bool
    clips: list[Placement] = field(default_factory=list)
    tokens: int = 0


@dataclass(frozen=True)
class Packer:
    shapes: Shapes
    target_encoder: TargetEncoder
    config: WindowConfig
    rng: np.random.Generator

    def first_fit(self, clips: Iterable[Placement]) -> list[Pack]:
        """Pack unrelated clips by first fit, with a random pause before each."""
        packs: list[Pack] = []
        for clip in clips:
            pause = self._pause()
            if not any(self._add(pack, clip, pause) for pack in packs[-_OPEN_PACKS:]):
                packs.append(self._open(clip, pause, recorded=False))
        return packs

    def as_recorded(self, numbers: Iterable[int]) -> list[Pack]:
        packs: list[Pack] = []
        for n in numbers:
            clip = Placement(n, 1.0, self.shapes.seconds[n])
            gap = self.shapes.gap[n - 1]
            follows = packs and packs[-1].clips[-1].example == n - 1
            if math.isnan(gap) or not follows or not self._add(packs[-1], clip, gap):
                packs.append(self._open(clip, gap if gap > 0 else 0, recorded=True))
        return packs

    def close(self, pack: Pack, others: Sequence[Placement]) -> WindowPlan:
        """Turn a pack into a window. One of unrelated clips may end inside a clip of `others`."""
        full = self.target_encoder.window_seconds
        # A CTC loss needs frames, which clips dense with tokens may find only in the padding.
        roomy = pack.tokens <= self.target_encoder.room(pack.clips[-1].end)
        abridge = pack.limit_seconds < full and roomy
        window = WindowPlan.of(pack.clips, "abridged" if abridge else "full", self.target_encoder)
        window.timestamps = self.rng.random() < self.config.timestamp_share
        has_room = window.seconds == full and pack.tokens < self._room
        if window.timestamps and has_room and self.target_encoder.allows_cut_off:
            extra = self._next(pack, others)
            if extra and extra.start < full < extra.end and self.shapes.sure_start[extra.example]:
                window.cut_off = extra
        if pack.recorded:
            window.recorded, window.fills = True, list(self._real_pauses(window))
        return window

    @cached_property
    def _room(self) -> int:
        return self.target_encoder.room(self.target_encoder.window_seconds)

    def _pause(self) -> float:
        least, mean, most = _PAUSE_SECONDS
        return min(least + self.rng.exponential(mean), most)

    def _open(self, clip: Placement, lead_in: float, recorded: bool) -> Pack:
        """Start a pack. Some are left part-filled, like one short clip in a stock runtime."""
        full, n = self.target_encoder.window_seconds, clip.example
        fill = self.rng.random() if self.rng.random() < self.config.part_filled_share else 1
        leads_in = self.rng.random() < _LEAD_IN_SHARE and lead_in + clip.seconds <= full
        first = clip._replace(start=lead_in if leads_in else 0.0)
        tokens = self.shapes.tokens[n] + _TIME_TOKENS
        return Pack(self.shapes.lang[n], fill * full, recorded, [first], tokens)

    def _add(self, pack: Pack, clip: Placement, pause: float) -> bool:
        """Append `clip` to `pack` after `pause` if it fits, and return whether it did."""
        (n, speed, seconds, _), last = clip, pack.clips[-1]
        start = (reached := last.end) + pause
        if not (reached < start + seconds <= pack.limit_seconds and last.start < start):
            return False
        tokens = pack.tokens + self.shapes.tokens[n]
        if tokens > self._room or pack.lang != self.shapes.lang[n]:
            return False
        pack.clips.append(Placement(n, speed, seconds, start))
        pack.tokens = tokens + _TIME_TOKENS
        return True

    def _next(self, pack: Pack, others: Sequence[Placement]) -> Placement | None:
        last = pack.clips[-1]
        if pack.recorded:
            if math.isnan(gap := self.shapes.gap[last.example]):
                return None
            seconds = self.shapes.seconds[last.example + 1]
            return Placement(last.example + 1, 1.0, seconds, last.end + gap)
        if self.rng.random() >= _CUT_OFF_SHARE:
            return None
        return others[int(self.rng.integers(len(others)))]._replace(start=last.end + self._pause())

    def _real_pauses(self, window: WindowPlan) -> Iterator[Fill]:
        first, last = window.clips[0], window.clips[-1]
        if first.start:
            yield Fill(first.example - 1, 0.0, first.start)
        for clip, following in pairwise(window.clips):
            if self.shapes.pause[clip.example]:
                yield Fill(clip.example, clip.end, following.start - clip.end)
        if pause := self.shapes.pause[last.example]:
            room = window.seconds - window.abridged * ABRIDGED_SILENCE_SECONDS - last.end
            yield Fill(last.example, last.end, min(pause, room))
