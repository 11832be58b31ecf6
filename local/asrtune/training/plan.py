"""Which clips go in which windows, and which windows in which step. No audio is read here.

Padding each clip to the full window spends most of the encoder's work on silence. So each epoch,
some clips get a window just longer than themselves and the others are packed into full ones.
Short windows alone would make a model that fails in stock runtimes, which all use the full one.
Packs teach it speech all through that window, and abridged windows teach it the padding.
A few windows have no speech, so that it learns to say nothing.

A model with no fixed window simply hears each clip at its own length.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from asrtune.config import TrainConfig
from asrtune.corpus.pauses import EDGE_SECONDS
from asrtune.models.family import Labeller
from asrtune.models.window import Fit
from asrtune.training.examples import Example, are_linked, draw_epoch
from asrtune.training.layout import Fill, Placement, WindowPlan
from asrtune.training.packs import Packer
from asrtune.training.schedule import Schedule

_BUCKETS_PER_STEP = 3  # few lengths run fast, but a step of single words alone is a noisy one
_NON_SPEECH_SECONDS = (0.3, 8)  # for most; a few fill the window
_FULL_NON_SPEECH_SHARE = 0.05

Step = list[WindowPlan]


@dataclass(frozen=True)
class Planner:
    examples: Sequence[Example]
    labeller: Labeller
    config: TrainConfig
    schedule: Schedule

    def epoch(self, number: int) -> list[Step]:
        """In `steps_per_epoch` steps. Depends on the seed and `number` alone."""
        rng = np.random.default_rng([self.config.seed, number])
        drawn, full = draw_epoch(self.examples, rng), self.labeller.window_seconds
        if not self.labeller.fixed_window:
            windows = [WindowPlan(clip.seconds, [clip]) for clip in self._shuffled(drawn, rng)]
            return self._deal(self._length_buckets(windows, rng), rng)
        if self.config.windows.mode == "padded":
            return self._deal([[WindowPlan(full, [c])] for c in self._shuffled(drawn, rng)], rng)

        packs, alone = self._divide(drawn, rng)
        short = [WindowPlan.of([clip], self._lone_fit(rng), self.labeller) for clip in alone]
        others = [[window] for window in [*packs, *self._non_speech(drawn, rng)]]
        return self._deal(self._length_buckets(short, rng) + others, rng)

    def _divide(
        self, drawn: list[int], rng: np.random.Generator
    ) -> tuple[list[WindowPlan], list[Placement]]:
        """The packs, and the clips that get a window of their own."""
        config, linked = self.config.windows, are_linked(self.examples)
        packer = Packer(self.examples, self.labeller, config, rng)
        loose = self._shuffled([n for n in drawn if not linked[n]], rng)
        count = round(len(loose) * config.packed_share)
        packs, unpacked = packer.put_together(loose[:count]), list[int]()
        for pack in packer.as_recorded(n for n in drawn if linked[n]):
            if rng.random() < config.recorded_packed_share:
                packs.append(pack)
            else:
                unpacked += (clip.example for clip in pack.clips)
        alone = loose[count:] + self._shuffled(unpacked, rng)
        while len(packs) + len(alone) < self.schedule.steps_per_epoch:
            fullest = max(packs, key=lambda pack: len(pack.clips))
            alone.append(fullest.clips.pop()._replace(start=0.0))
        return [packer.close(pack, loose) for pack in packs], alone

    def _lone_fit(self, rng: np.random.Generator) -> Fit:
        return "abridged" if rng.random() < self.config.windows.abridged_share else "short"

    def _shuffled(self, numbers: list[int], rng: np.random.Generator) -> list[Placement]:
        speeds = rng.choice(self.schedule.augment.speeds, len(numbers)).tolist()
        clips = []
        for n, wanted in zip(rng.permutation(numbers).tolist(), speeds, strict=True):
            utterance, tokens, *_ = self.examples[n]
            speed = 1.0 if self.labeller.obstacle(utterance.seconds / wanted, tokens) else wanted
            clips.append(Placement(n, speed, utterance.seconds / speed))
        return clips

    def _non_speech(self, drawn: list[int], rng: np.random.Generator) -> Iterator[WindowPlan]:
        """Up to a quarter are the corpus's own pauses, the longer the likelier."""
        config, full = self.config.windows, self.labeller.window_seconds
        count = math.ceil(config.non_speech_share * len(drawn))
        pauses = ((n, self.examples[n].context.pause) for n in drawn)
        inner = [Fill(n, 0, p.seconds - 2 * EDGE_SECONDS, EDGE_SECONDS) for n, p in pauses if p]
        inner = [fill for fill in inner if fill.seconds >= _NON_SPEECH_SECONDS[0]]
        real = sorted(inner, key=lambda fill: rng.exponential() / fill.seconds**2)[: count // 4]
        least, most = _NON_SPEECH_SECONDS
        lengths = least * (most / least) ** rng.random(count - len(real))
        lengths[rng.random(len(lengths)) < _FULL_NON_SPEECH_SHARE] = full
        owners = rng.choice(drawn, len(lengths)).tolist()
        made_up = [Fill(n, 0, seconds) for n, seconds in zip(owners, lengths.tolist(), strict=True)]
        for number, fill in enumerate(real + made_up):
            window = WindowPlan.of([], self._lone_fit(rng), self.labeller, fill)
            window.recorded = number < len(real)
            window.timestamps = rng.random() < config.timestamp_share
            yield window

    def _length_buckets(
        self, windows: list[WindowPlan], rng: np.random.Generator
    ) -> list[list[WindowPlan]]:
        """Buckets of like windows and about equal work, none of them empty, in random order."""
        count = min(_BUCKETS_PER_STEP * self.schedule.steps_per_epoch, len(windows))
        if not count:
            return []
        windows = sorted(windows, key=lambda window: (window.seconds, window.abridged))
        work = np.cumsum([window.seconds for window in windows])
        rank = np.arange(count)
        even = np.searchsorted(work, work[-1] * rank / count, side="right")
        starts = np.minimum(np.maximum.accumulate(even - rank), len(windows) - count) + rank
        buckets = [windows[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
        rng.shuffle(buckets)
        return buckets

    def _deal(self, hands: list[list[WindowPlan]], rng: np.random.Generator) -> list[Step]:
        count = self.schedule.steps_per_epoch
        return [[w for hand in hands[n::count] for w in hand] for n in rng.permutation(count)]
