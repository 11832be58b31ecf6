"""The batch sampler: assigns clips to windows (model inputs), and windows to training steps.

Padding each clip to the full window spends most of the encoder's work on silence. So each epoch,
some clips get a window just longer than themselves and the others are packed into full ones.
Short windows alone would make a model that fails in stock runtimes, which all use the full one.
Packs train it on speech throughout that window. Abridged windows, whose last second stands for all
the padding, train it on the padding. A few windows have no speech, to train it to output nothing.
A model with no fixed window simply gets each clip at its own length.
"""

import gc
import math
from collections.abc import Iterator
from copy import deepcopy
from functools import lru_cache

import numpy as np

from asrtune.config import TrainConfig
from asrtune.corpus.pauses import EDGE_SECONDS
from asrtune.models.targets import TargetEncoder
from asrtune.models.window import Padding
from asrtune.pickling import Rebuilt
from asrtune.training.examples import Examples, Numbers
from asrtune.training.packing import Fill, Packer, Placement, WindowPlan
from asrtune.training.schedule import Schedule

_PART_CLIPS = 20_000
_BUCKETS_PER_STEP = 3  # length buckets: few run fast, but a step of only single words is noisy
_NON_SPEECH_SECONDS = (0.3, 8)  # the range of most non-speech windows; a few are full length
_FULL_NON_SPEECH_SHARE = 0.05

Step = list[WindowPlan]


class WindowSampler(Rebuilt):
    """Plans the windows of each step from the clips' lengths and token counts. It reads no audio.

    `StepDataset` (loader.py) turns the plans into batches. An epoch is planned in parts of about
    `_PART_CLIPS` clips, so that a large corpus needs little memory.
    """

    def __init__(
        self,
        examples: Examples,
        target_encoder: TargetEncoder,
        config: TrainConfig,
        schedule: Schedule,
    ) -> None:
        self.examples, self.target_encoder = examples, target_encoder
        self.config, self.schedule = config, schedule
        self._draw = lru_cache(maxsize=1)(self._draw_epoch)
        self._part = lru_cache(maxsize=1)(self._plan_part)

    def step(self, epoch: int, position: int) -> Step:
        """Return the windows of one step. They depend only on the seed, `epoch` and `position`."""
        per_epoch = self.schedule.steps_per_epoch
        parts = min(math.ceil(len(self._draw(epoch)[0]) / _PART_CLIPS), per_epoch)
        part = ((position + 1) * parts - 1) // per_epoch
        first, stop = (n * per_epoch // parts for n in (part, part + 1))
        return self._part(epoch, first, stop)[position - first]

    def _draw_epoch(self, epoch: int) -> tuple[Numbers, np.random.Generator]:
        rng = np.random.default_rng([self.config.seed, epoch])
        return self.examples.draw_epoch(rng), rng

    def _plan_part(self, epoch: int, first: int, stop: int) -> list[Step]:
        drawn, rng = self._draw(epoch)
        rng = np.random.default_rng([self.config.seed, epoch, first]) if first else deepcopy(rng)
        a, b = (len(drawn) * n // self.schedule.steps_per_epoch for n in (first, stop))
        gc.disable()  # plans have no reference cycles, and collecting would take 40% of the time
        try:
            return _EpochPart(self, drawn[a:b].tolist(), stop - first, rng).steps()
        finally:
            gc.enable()


class _EpochPart:
    def __init__(
        self, sampler: WindowSampler, drawn: list[int], steps: int, rng: np.random.Generator
    ) -> None:
        self._shapes, self._linked = sampler.examples.shapes, sampler.examples.linked
        self._target_encoder, self._config = sampler.target_encoder, sampler.config.windows
        self._speeds = sampler.schedule.augment.speeds
        self._drawn, self._steps, self._rng = drawn, steps, rng

    def steps(self) -> list[Step]:
        drawn, full = self._drawn, self._target_encoder.window_seconds
        if not self._target_encoder.fixed_window:
            windows = [WindowPlan(clip.seconds, [clip]) for clip in self._shuffled(drawn)]
            return self._split_into_steps(self._length_buckets(windows))
        if self._config.mode == "padded":
            return self._split_into_steps([[WindowPlan(full, [c])] for c in self._shuffled(drawn)])

        packs, alone = self._divide()
        short = [WindowPlan.of([clip], self._padding(), self._target_encoder) for clip in alone]
        others = [[window] for window in [*packs, *self._non_speech()]]
        return self._split_into_steps(self._length_buckets(short) + others)

    def _divide(self) -> tuple[list[WindowPlan], list[Placement]]:
        """Split the clips into packed windows, and clips that get a window of their own."""
        config, drawn, linked = self._config, np.array(self._drawn), self._linked[self._drawn]
        packer = Packer(self._shapes, self._target_encoder, config, self._rng)
        loose = self._shuffled(drawn[~linked].tolist())
        count = round(len(loose) * config.packed_share)
        packs, unpacked = packer.first_fit(loose[:count]), list[int]()
        for pack in packer.as_recorded(drawn[linked].tolist()):
            if self._rng.random() < config.recorded_packed_share:
                packs.append(pack)
            else:
                unpacked += (clip.example for clip in pack.clips)
        alone = loose[count:] + self._shuffled(unpacked)
        while len(packs) + len(alone) < self._steps:
            fullest = max(packs, key=lambda pack: len(pack.clips))
            alone.append(fullest.clips.pop()._replace(start=0.0))
        return [packer.close(pack, loose) for pack in packs], alone

    def _padding(self) -> Padding:
        return "abridged" if self._rng.random() < self._config.abridged_share else "short"

    def _shuffled(self, numbers: list[int]) -> list[Placement]:
        speeds = self._rng.choice(self._speeds, len(numbers)).tolist()
        clips = []
        for n, wanted in zip(self._rng.permutation(numbers).tolist(), speeds, strict=True):
            seconds, tokens = self._shapes.seconds[n], self._shapes.tokens[n]
            speed = 1.0 if self._target_encoder.why_unfit(seconds / wanted, tokens) else wanted
            clips.append(Placement(n, speed, seconds / speed))
        return clips

    def _non_speech(self) -> Iterator[WindowPlan]:
        """Yield non-speech windows. Up to a quarter are real pauses, with long ones preferred."""
        config, drawn, full = self._config, self._drawn, self._target_encoder.window_seconds
        count = math.ceil(config.non_speech_share * len(drawn))
        pauses = ((n, self._shapes.pause[n]) for n in drawn)
        inner = [Fill(n, 0, p - 2 * EDGE_SECONDS, EDGE_SECONDS) for n, p in pauses if p]
        inner = [fill for fill in inner if fill.seconds >= _NON_SPEECH_SECONDS[0]]
        inner.sort(key=lambda fill: self._rng.exponential() / fill.seconds**2)
        real = inner[: count // 4]
        least, most = _NON_SPEECH_SECONDS
        lengths = least * (most / least) ** self._rng.random(count - len(real))
        lengths[self._rng.random(len(lengths)) < _FULL_NON_SPEECH_SHARE] = full
        owners = self._rng.choice(drawn, len(lengths)).tolist()
        made_up = [Fill(n, 0, seconds) for n, seconds in zip(owners, lengths.tolist(), strict=True)]
        for number, fill in enumerate(real + made_up):
            window = WindowPlan.of([], self._padding(), self._target_encoder, fill)
            window.recorded = number < len(real)
            window.timestamps = self._rng.random() < config.timestamp_share
            yield window

    def _length_buckets(self, windows: list[WindowPlan]) -> list[list[WindowPlan]]:
        """Group windows by length into non-empty buckets of about equal work, in random order."""
        count = min(_BUCKETS_PER_STEP * self._steps, len(windows))
        if not count:
            return []
        windows = sorted(windows, key=lambda window: (window.seconds, window.abridged))
        work = np.cumsum([window.seconds for window in windows])
        rank = np.arange(count)
        even = np.searchsorted(work, work[-1] * rank / count, side="right")
        starts = np.minimum(np.maximum.accumulate(even - rank), len(windows) - count) + rank
        buckets = [windows[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
        self._rng.shuffle(buckets)
        return buckets

    def _split_into_steps(self, buckets: list[list[WindowPlan]]) -> list[Step]:
        count = self._steps
        return [[w for b in buckets[n::count] for w in b] for n in self._rng.permutation(count)]
