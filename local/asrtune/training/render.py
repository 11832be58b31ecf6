"""From planned windows to audio and batches, with every kind of augmentation."""

from collections.abc import Iterable, Sequence

import numpy as np
import soxr
from torch.utils.data import Dataset

from asrtune.config import AugmentConfig
from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.decoding.batching import batches
from asrtune.models.recogniser import Batch, Recogniser
from asrtune.models.window import Masks, Segment, Window
from asrtune.training.effects import Effects
from asrtune.training.plan import Example, Planner, WindowPlan


class Renderer:
    def __init__(
        self, examples: Sequence[Example], augment: AugmentConfig, prompt_share: float
    ) -> None:
        self._examples, self._augment, self._prompt_share = examples, augment, prompt_share
        self._effects = Effects(augment)

    def __call__(self, plan: WindowPlan, rng: np.random.Generator) -> Window:
        masks = draw_masks(plan, self._augment, rng)
        silence_phase = rng.random() if plan.abridged else None
        audio = np.zeros(round(plan.seconds * SAMPLE_RATE), np.float32)
        for clip in [*plan.clips, *filter(None, [plan.cut_off])]:
            wave = self._examples[clip.example].utterance.load()
            if clip.speed != 1:
                wave = soxr.resample(wave, SAMPLE_RATE * clip.speed, SAMPLE_RATE)
            room = audio[round(clip.start * SAMPLE_RATE) :]
            room[: len(wave)] = self._effects(wave, rng)[: len(room)]
        examples = [self._examples[clip.example] for clip in plan.clips]
        segments = (
            Segment(u.text, clip.start, clip.end, u.text_ctc)
            for (u, _, _), clip in zip(examples, plan.clips, strict=True)
        )
        return Window(
            audio,
            tuple(segments),
            examples[0].utterance.lang,
            plan.timestamps,
            cut_off_at=plan.cut_off.start if plan.cut_off else None,
            masks=masks,
            silence_phase=silence_phase,
            prompt=examples[0].previous if rng.random() < self._prompt_share else "",
        )


class Steps(Dataset[list[Batch]]):
    """Item n holds the micro-batches of step n, the same in any worker and after any resume."""

    def __init__(self, planner: Planner, model: Recogniser, micro_batch_seconds: float) -> None:
        self._planner, self._collate, self._budget = planner, model.collate, micro_batch_seconds
        self._epoch, self._plan = 0, planner.epoch(0)
        prompt_share = planner.config.windows.prompt_share
        self._render = Renderer(planner.examples, planner.schedule.augment, prompt_share)

    def __getitem__(self, step: int) -> list[Batch]:
        planner = self._planner
        epoch, position = divmod(step, planner.schedule.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._plan = epoch, planner.epoch(epoch)

        def rendered(plan: WindowPlan) -> Window:
            seed = [planner.config.seed, epoch, 1 + plan.clips[0].example]
            return self._render(plan, np.random.default_rng(seed))

        cuts = batches(self._plan[position], lambda plan: plan.seconds, self._budget)
        return [self._collate([rendered(plan) for plan in cut]) for cut in cuts]

    def seconds_in(self, steps: Iterable[int]) -> float:
        """The length of the windows in some steps of an epoch, silence included."""
        return sum(plan.seconds for n in steps for plan in self._plan[n % len(self._plan)])


def draw_masks(plan: WindowPlan, config: AugmentConfig, rng: np.random.Generator) -> Masks:
    """Time masks fall on the speech, so that padding does not thin them out."""

    def spans(count: int, widest: float, extent: float) -> tuple[tuple[float, float], ...]:
        widths = rng.uniform(0, min(widest, extent), count)
        starts = rng.uniform(0, extent - widths)
        return tuple(zip(starts.tolist(), (starts + widths).tolist(), strict=True))

    speech = plan.clips[-1].end
    count = int(config.time_masks_per_second * speech + rng.random())
    times = spans(count, config.time_mask_seconds, speech)
    return Masks(times, spans(config.band_masks, config.band_mask_share, 1.0))
