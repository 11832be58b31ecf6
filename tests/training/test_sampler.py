from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtune.config import AugmentConfig, TrainConfig, WindowConfig
from asrtune.corpus.datadir import Utterance
from asrtune.decoding.batching import batches
from asrtune.jobs.resources import balance_shards
from asrtune.models.whisper.family import Whisper
from asrtune.training import sampler as planning
from asrtune.training.examples import Example, Examples
from asrtune.training.loader import WindowLoader, draw_masks
from asrtune.training.packing import Placement, WindowPlan
from asrtune.training.schedule import Schedule
from helpers import TINY, epoch, experiment, run_stages, sampler

shapes = st.tuples(st.floats(0.05, 30), st.integers(1, 442), st.sampled_from(["it", "cs"]))


@pytest.fixture(scope="module")
def target_encoder(tiny):
    return Whisper().load_target_encoder(tiny, {})


def examples(shapes):
    return [
        Example(Utterance(str(n), "", "", "", s, lang, ""), t)
        for n, (s, t, lang) in enumerate(shapes)
    ]


@given(
    st.lists(shapes, min_size=1, max_size=60), st.floats(0, 1), st.floats(0, 1), st.integers(0, 99)
)
def test_an_epoch_holds_every_clip_once_and_whole(target_encoder, shapes, packed, fineness, seed):
    corpus, steps = examples(shapes), max(1, round(fineness * len(shapes)))
    config = TrainConfig(seed=seed, windows={"packed_share": packed})
    plan = epoch(sampler(corpus, target_encoder, config, steps), 0)
    assert len(plan) == steps and all(plan)
    windows = [window for step in plan for window in step]
    assert sorted(c.example for w in windows for c in w.clips) == list(range(len(corpus)))
    for window in (window for window in windows if window.clips):
        times = [time for clip in window.clips for time in (clip.start, clip.end)]
        assert times == sorted(times) and times[-1] <= window.seconds <= 30
        assert not window.abridged or times[-1] + 1 < window.seconds < 30
        assert len({corpus[clip.example].utterance.lang for clip in window.clips}) == 1
        stamps = 2 * len(window.clips) + bool(window.cut_off) if window.timestamps else 1
        assert 4 + stamps + sum(corpus[clip.example].tokens for clip in window.clips) <= 448


def test_the_mix_has_every_kind_of_window_and_little_silence(target_encoder):
    mixed = sampler(examples([(3, 10, "it")] * 1000), target_encoder, TrainConfig(), 50)
    windows = [window for step in epoch(mixed, 0) for window in step]
    packs = [window for window in windows if len(window.clips) > 1]
    assert 340 < sum(len(pack.clips) for pack in packs) <= 350
    assert 0.3 < np.mean([pack.timestamps for pack in packs]) < 0.7
    assert any(pack.cut_off for pack in packs)
    kinds = {(w.seconds == 30, w.abridged, len(w.clips) > 1) for w in windows}
    assert kinds >= {(True, False, True), (False, True, True), (False, True, False), (False,) * 3}
    assert sum(window.seconds for window in windows if window.clips) < 1.7 * 3000
    silent = [window for window in windows if not window.clips]
    assert len(silent) == 80 and {window.seconds == 30 for window in silent} == {True, False}
    assert sum(window.seconds for window in silent) < 0.2 * 3000
    assert epoch(mixed, 1) == epoch(mixed, 1) != epoch(mixed, 0)


@given(st.integers(1, 90), st.integers(1, 40), st.floats(0, 1))
def test_an_epoch_in_parts_still_holds_every_clip_once(target_encoder, clips, part, fineness):
    with patch.object(planning, "_PART_CLIPS", part):
        made = sampler(
            examples([(3, 10, "it")] * clips),
            target_encoder,
            TrainConfig(),
            max(1, round(fineness * clips)),
        )
        steps = epoch(made, 1)
        assert made.step(0, 0) and made.step(1, len(steps) - 1) == steps[-1] and all(steps)
    assert sorted(c.example for s in steps for w in s for c in w.clips) == list(range(clips))


@given(st.lists(st.floats(0.1, 30)), st.integers(1, 9))
def test_hands_differ_by_no_more_than_one_item(costs, count):
    hands = balance_shards(costs, count)
    assert sorted(n for hand in hands for n in hand) == list(range(len(costs)))
    loads = [sum(costs[n] for n in hand) for hand in hands]
    assert len(loads) == count and max(loads) - min(loads) <= max(costs, default=0) + 1e-9


def test_plain_padding_gives_each_clip_a_full_window(target_encoder):
    config = TrainConfig(windows={"mode": "padded"})
    plan = epoch(sampler(examples([(3, 10, "it")] * 20), target_encoder, config, 4), 0)
    assert [[(w.seconds, len(w.clips)) for w in step] for step in plan] == [[(30, 1)] * 5] * 4


def test_rendered_audio_lies_where_its_times_say(tmp_path, corpus):
    chosen = experiment(tmp_path, data=corpus, lang="it", model=TINY)
    run_stages(chosen, "prepare")
    a, b = chosen.utterances("train")[:2]
    clips = [Placement(0, 1.0, a.seconds), Placement(1, 0.9, b.seconds / 0.9, 10.0)]
    plan = WindowPlan(30, clips, timestamps=True, cut_off=Placement(0, 1.0, a.seconds, 29.5))
    window = WindowLoader(
        Examples.of([Example(a, 1), Example(b, 1)]), AugmentConfig(), WindowConfig()
    )(plan, np.random.default_rng(0))
    np.testing.assert_array_equal(window.audio[: len(a.load())], a.load())
    np.testing.assert_array_equal(window.audio[-8000:], a.load()[:8000])
    unpadded = np.flatnonzero(window.audio[8 * 16000 : 29 * 16000]) / 16000 + 8
    assert (unpadded[0], unpadded[-1]) == pytest.approx(window.segments[1][1:3], abs=0.02)
    assert ([s.text for s in window.segments], window.cut_off_at) == ([a.text, b.text], 29.5)


def test_masks_fall_on_the_speech():
    plan = WindowPlan(30, [Placement(0, 1.0, 8.0)])
    masks = draw_masks(plan, AugmentConfig(), np.random.default_rng(0))
    assert masks.times and all(0 <= start <= end <= 8 for start, end in masks.times)
    assert masks.bands and all(0 <= low <= high <= 1 for low, high in masks.bands)


@given(st.lists(st.floats(0.1, 40)), st.floats(1, 100))
def test_batches_keep_every_item_and_the_budget(costs, budget):
    result = batches(costs, float, budget)
    assert sorted(cost for batch in result for cost in batch) == sorted(costs)
    assert all(len(batch) == 1 or sum(batch) <= budget + 1e-9 for batch in result)


@pytest.mark.parametrize("hours", [1 / 30, 1 / 3, 2, 20, 200])
def test_defaults_suit_any_size_of_corpus(hours):
    schedule = Schedule.for_corpus(TrainConfig(), hours * 3600, int(hours * 900), 60)
    assert 60 <= schedule.steps <= 3000
    assert schedule.steps >= 2 * schedule.steps_per_epoch
    assert 3 <= schedule.validations <= 21
    assert 0 < schedule.warmup_steps < schedule.steps / 5


@pytest.mark.parametrize(
    ("shape", "last"), [("linear", 0.01), ("cosine", 0), ("constant", 1), ("inverse_sqrt", 0.33)]
)
def test_the_rate_rises_to_its_peak_and_then_follows_its_shape(shape, last):
    schedule = Schedule.for_corpus(TrainConfig(schedule=shape, max_steps=100), 900, 400, 60)
    shares = [schedule.lr_share(step) for step in range(100)]
    assert shares[:11] == sorted(shares[:11]) and shares[10] == 1 and min(shares) > 0
    assert shares[-1] == pytest.approx(last, abs=0.01)


def test_long_runs_are_augmented_and_short_ones_only_on_request():
    def speeds(**settings):
        return Schedule.for_corpus(TrainConfig(**settings), 900, 400, 60).augment.speeds

    assert speeds(epochs=3) == [1.0]
    assert speeds(epochs=10) == speeds(epochs=3, augment={}) == [0.9, 1.0, 1.1]
