"""Which clips go in which windows, and which windows in which step. No audio is read here.

Padding each clip to the full window spends most of the encoder's work on silence. So each epoch,
some clips get a window just longer than themselves and the others are packed into full ones.
Short windows alone would make a model that fails in stock runtimes, which all use the full one.
Packs teach it speech all through that window, and abridged windows teach it the padding.

A model with no fixed window simply hears each clip at its own length.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from asrtune.config import TrainConfig
from asrtune.corpus.datadir import Utterance
from asrtune.models.family import Labeller
from asrtune.models.window import Fit
from asrtune.training.schedule import Schedule

_PAUSE_SECONDS = (0.1, 0.6)
_OPEN_PACKS = 8
_BUCKETS_PER_STEP = 3  # few lengths run fast, but a step of single words alone is a noisy one
_TIME_TOKENS = 2  # for each clip of a pack, at its start and its end
_CUT_OFF_SHARE = 0.5  # of the well-filled packs that have timestamps


class Example(NamedTuple):
    utterance: Utterance
    tokens: int  # the room that its labels need
    previous: str = ""  # what was said before it


class Placement(NamedTuple):
    example: int
    speed: float
    seconds: float  # at that speed
    start: float = 0.0

    @property
    def end(self) -> float:
        return self.start + self.seconds


@dataclass
class WindowPlan:
    seconds: float
    clips: list[Placement]
    abridged: bool = False
    timestamps: bool = False
    cut_off: Placement | None = None  # runs past the end: heard in part, and not transcribed


Step = list[WindowPlan]


@dataclass
class _Pack:
    lang: str
    limit_seconds: float
    clips: list[Placement] = field(default_factory=list)
    tokens: int = 0


@dataclass(frozen=True)
class Planner:
    examples: Sequence[Example]
    labeller: Labeller
    config: TrainConfig
    schedule: Schedule

    def epoch(self, number: int) -> list[Step]:
        """Every clip once, in `steps_per_epoch` steps. Depends on the seed and `number` alone."""
        rng = np.random.default_rng([self.config.seed, number])
        full = self.labeller.window_seconds
        clips = self._shuffled_clips(rng)
        if not self.labeller.fixed_window:
            buckets = self._length_buckets([WindowPlan(clip.seconds, [clip]) for clip in clips])
            rng.shuffle(buckets)
            return self._deal(buckets, rng)
        if self.config.windows.mode == "padded":
            return self._deal([[WindowPlan(full, [clip])] for clip in clips], rng)

        packed = round(len(clips) * self.config.windows.packed_share)
        packs, alone = self._pack(clips[:packed], rng), clips[packed:]
        while len(packs) + len(alone) < self.schedule.steps_per_epoch:
            fullest = max(packs, key=lambda pack: len(pack.clips))
            alone.append(fullest.clips.pop()._replace(start=0.0))
        abridged = rng.random(len(alone)) < self.config.windows.abridged_share
        short = [
            self._window([c], "abridged" if a else "short")
            for c, a in zip(alone, abridged, strict=True)
        ]
        buckets = self._length_buckets(short)
        rng.shuffle(buckets)
        return self._deal(buckets + [[self._close(pack, clips, rng)] for pack in packs], rng)

    @property
    def _room(self) -> int:
        return self.labeller.room(self.labeller.window_seconds)

    def _window(self, clips: list[Placement], fit: Fit) -> WindowPlan:
        full = self.labeller.window_seconds
        seconds = self.labeller.window(clips[-1].end, fit)
        return WindowPlan(seconds, clips, abridged=fit == "abridged" and seconds < full)

    def _shuffled_clips(self, rng: np.random.Generator) -> list[Placement]:
        speeds = rng.choice(self.schedule.augment.speeds, len(self.examples)).tolist()
        clips = []
        for n in rng.permutation(len(self.examples)).tolist():
            utterance, tokens, _ = self.examples[n]
            fits = not self.labeller.obstacle(utterance.seconds / speeds[n], tokens)
            speed = speeds[n] if fits else 1.0
            clips.append(Placement(n, speed, utterance.seconds / speed))
        return clips

    def _pack(self, clips: Sequence[Placement], rng: np.random.Generator) -> list[_Pack]:
        """First fit. Some packs are left part-filled, as one short clip in a stock runtime is."""
        packs: list[_Pack] = []
        pauses = rng.uniform(*_PAUSE_SECONDS, len(clips)).tolist()
        for clip, pause in zip(clips, pauses, strict=True):
            utterance, tokens, _ = self.examples[clip.example]
            for pack in packs[-_OPEN_PACKS:]:
                start = pack.clips[-1].end + pause
                if (
                    pack.lang == utterance.lang
                    and start + clip.seconds <= pack.limit_seconds
                    and pack.tokens + tokens <= self._room
                ):
                    break
            else:
                fill = rng.random() if rng.random() < self.config.windows.part_filled_share else 1
                pack, start = _Pack(utterance.lang, fill * self.labeller.window_seconds), 0.0
                packs.append(pack)
            pack.clips.append(clip._replace(start=start))
            pack.tokens += tokens + _TIME_TOKENS
        return packs

    def _close(
        self, pack: _Pack, clips: Sequence[Placement], rng: np.random.Generator
    ) -> WindowPlan:
        """Some timed windows end in the middle of a clip, as those of a long recording do."""
        full = self.labeller.window_seconds
        timestamps = rng.random() < self.config.windows.timestamp_share
        # A CTC loss needs frames, which clips dense with tokens may find only in the padding.
        roomy = pack.tokens <= self.labeller.room(pack.clips[-1].end)
        fit: Fit = "abridged" if pack.limit_seconds < full and roomy else "full"
        window = self._window(pack.clips, fit)
        window.timestamps = timestamps
        may_cut = timestamps and self.labeller.hears_cut_off and pack.tokens < self._room
        if may_cut and rng.random() < _CUT_OFF_SHARE:
            start = pack.clips[-1].end + rng.uniform(*_PAUSE_SECONDS)
            extra = clips[int(rng.integers(len(clips)))]._replace(start=start)
            if start < full < extra.end and window.seconds == full:
                window.cut_off = extra
        return window

    def _length_buckets(self, windows: list[WindowPlan]) -> list[list[WindowPlan]]:
        """Buckets of like windows and about equal work, none of them empty."""
        count = min(_BUCKETS_PER_STEP * self.schedule.steps_per_epoch, len(windows))
        if not count:
            return []
        windows = sorted(windows, key=lambda window: (window.seconds, window.abridged))
        work = np.cumsum([window.seconds for window in windows])
        rank = np.arange(count)
        even = np.searchsorted(work, work[-1] * rank / count, side="right")
        starts = np.minimum(np.maximum.accumulate(even - rank), len(windows) - count) + rank
        return [windows[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]

    def _deal(self, hands: list[list[WindowPlan]], rng: np.random.Generator) -> list[Step]:
        count = self.schedule.steps_per_epoch
        return [[w for hand in hands[n::count] for w in hand] for n in rng.permutation(count)]
