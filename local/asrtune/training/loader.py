"""Builds batches: `WindowLoader` reads and augments audio, and `StepDataset` collates it."""

from collections.abc import Iterable

import numpy as np
import soxr
from torch.utils.data import Dataset

from asrtune.config import AugmentConfig, WindowConfig
from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.corpus.noises import synthetic_noise
from asrtune.decoding.batching import batches
from asrtune.jobs.resources import balance_shards
from asrtune.models.base import AsrModel, Batch
from asrtune.models.window import Masks, TrainSegment, Window
from asrtune.training import distributed
from asrtune.training.augment import WaveAugment
from asrtune.training.examples import Examples
from asrtune.training.packing import Fill, Placement, WindowPlan
from asrtune.training.sampler import WindowSampler


class WindowLoader:
    def __init__(self, examples: Examples, augment: AugmentConfig, labels: WindowConfig) -> None:
        self._examples, self._augment, self._labels = examples, augment, labels
        self._effects, self._has_one_language = WaveAugment(augment), len(examples.languages) == 1

    def __call__(self, plan: WindowPlan, rng: np.random.Generator) -> Window:
        """Read and augment the audio of a planned window, and attach its transcripts."""
        if plan.clips:
            first = self._examples[plan.clips[0].example]
            previous = first.context.previous
        else:
            first = self._examples[plan.fills[0].example]
            previous = first.utterance.text  # a prompt that the model must learn not to repeat
        return Window(
            self._audio(plan, rng),
            tuple(map(self._segment, plan.clips)),
            first.utterance.lang,
            plan.timestamps,
            cut_off_at=plan.cut_off.start if plan.cut_off else None,
            masks=draw_masks(plan, self._augment, rng),
            silence_phase=rng.random() if plan.abridged else None,
            prompt=previous if rng.random() < self._labels.prompt_share else "",
            false_start="" if plan.clips else first.utterance.text,
            bpe_dropout=self._labels.bpe_dropout,
            is_only_language=self._has_one_language,
            seed=int(rng.integers(2**32)),
        )

    def _segment(self, clip: Placement) -> TrainSegment:
        example = self._examples[clip.example]
        u = example.utterance
        return TrainSegment(u.text, clip.start, clip.end, u.text_ctc, example.sure)

    def _audio(self, plan: WindowPlan, rng: np.random.Generator) -> Wave:
        """Assemble the audio. Augment each clip, or the whole window if it is one recording."""
        audio, end = np.zeros(round(plan.seconds * SAMPLE_RATE), np.float32), 0
        parts = [(fill.start, self._fill(fill, plan.recorded, rng)) for fill in plan.fills]
        for clip in [*plan.clips, *filter(None, [plan.cut_off])]:
            wave = self._examples[clip.example].utterance.load()
            if clip.speed != 1:
                wave = soxr.resample(wave, SAMPLE_RATE * clip.speed, SAMPLE_RATE)
            parts.append((clip.start, wave if plan.recorded else self._effects(wave, rng)))
        for start, wave in parts:
            first = round(start * SAMPLE_RATE)
            audio[first : first + len(wave)] = wave[: len(audio) - first]
            end = max(end, first + len(wave))
        if plan.recorded:
            audio[:end] = self._effects(audio[:end], rng)
        return audio

    def _fill(self, fill: Fill, recorded: bool, rng: np.random.Generator) -> Wave:
        pause = self._examples[fill.example].context.pause
        if not (recorded and pause):
            return synthetic_noise(fill.seconds, rng)
        return pause.load()[round(fill.skip * SAMPLE_RATE) :][: round(fill.seconds * SAMPLE_RATE)]


class StepDataset(Dataset[list[Batch]]):
    """Item n is this rank's micro-batches of step n, the same in any worker and after a resume."""

    def __init__(self, sampler: WindowSampler, model: AsrModel, micro_batch_seconds: float) -> None:
        self._sampler, self._collate, self._budget = sampler, model.collate, micro_batch_seconds
        self._loader = WindowLoader(
            sampler.examples, sampler.schedule.augment, sampler.config.windows
        )
        self._rank, self._ranks = distributed.rank(), distributed.world_size()

    def __getitem__(self, step: int) -> list[Batch]:
        epoch, position = divmod(step, self._sampler.schedule.steps_per_epoch)
        plans = self._sampler.step(epoch, position)
        lengths = [plan.seconds for plan in plans]

        def batch(numbers: list[int]) -> Batch:
            seeds = ([self._sampler.config.seed, epoch, 1 + position, n] for n in numbers)
            rngs = zip(numbers, map(np.random.default_rng, seeds), strict=True)
            return self._collate([self._loader(plans[n], rng) for n, rng in rngs])

        if mine := balance_shards(lengths, self._ranks)[self._rank]:
            return list(map(batch, batches(mine, lengths.__getitem__, self._budget)))
        return [batch([lengths.index(min(lengths))])._replace(targets=0)]

    def seconds_in(self, steps: Iterable[int]) -> float:
        """Return the total length of all ranks' windows in `steps`, silence included."""
        places = (divmod(step, self._sampler.schedule.steps_per_epoch) for step in steps)
        return sum(plan.seconds for place in places for plan in self._sampler.step(*place))


def draw_masks(plan: WindowPlan, config: AugmentConfig, rng: np.random.Generator) -> Masks:
    """Draw SpecAugment masks. Time masks fall on the speech, so that padding cannot dilute them."""

    def spans(count: int, widest: float, extent: float) -> tuple[tuple[float, float], ...]:
        widths = rng.uniform(0, min(widest, extent), count)
        starts = rng.uniform(0, extent - widths)
        return tuple(zip(starts.tolist(), (starts + widths).tolist(), strict=True))

    speech = plan.clips[-1].end if plan.clips else 0.0
    count = int(config.time_masks_per_second * speech + rng.random())
    times = spans(count, config.time_mask_seconds, speech)
    return Masks(times, spans(config.band_masks, config.band_mask_share, 1.0))
