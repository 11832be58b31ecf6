"""The audio between cues: what is kept of it, and the windows that it makes."""

import shutil
from itertools import pairwise

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtune.config import TrainConfig
from asrtune.corpus.datadir import Utterance
from asrtune.corpus.noises import synthetic_noise
from asrtune.corpus.pauses import Context, in_context, pauses_after
from asrtune.corpus.rows import Clip, Recording
from asrtune.corpus.vad import first_speech
from asrtune.models.whisper.family import Whisper
from asrtune.training.examples import Example, Examples
from asrtune.training.loader import WindowLoader
from asrtune.training.schedule import NO_AUGMENTATION
from helpers import (
    SENTENCES,
    epoch,
    experiment,
    prepare,
    run_stages,
    sampler,
    speech,
    write_recording,
)

NAMES = [name for name in SENTENCES if name != "beeperr"]  # which is a tone


@pytest.fixture(scope="module")
def target_encoder(tiny):
    return Whisper().load_target_encoder(tiny, {})


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """After cue 1 come 3 s of noise and speech with no cue. After cue 2 come 40 s of noise."""
    folder = tmp_path_factory.mktemp("recorded")
    start = [1, NAMES[0], 0.25, NAMES[1], 3, (NAMES[2], ""), 0.5, NAMES[3], 40]
    rest = [part for n, name in enumerate(NAMES[4:30]) for part in (name, n % 4 * 0.5)]
    audio, cues = write_recording(folder / "in/train/a", start + rest)
    for n, split in enumerate(["valid", "test"]):
        write_recording(folder / f"in/{split}/{split}", [NAMES[30 + n]])
    return prepare(folder, data=folder / "in"), audio, cues


def contexts(chosen, keep=lambda n: True):
    clips = [u for n, u in enumerate(chosen.utterances("train")) if keep(n)]
    return in_context(chosen.data / "train", clips)


def test_the_detector_hears_real_speech_and_not_hiss():
    hiss = np.random.default_rng(0).normal(0, 0.003, 32000).astype(np.float32)
    assert first_speech(hiss) is first_speech(hiss[:0]) is first_speech(0 * hiss) is None
    for name in NAMES[:20]:
        assert 32000 - 512 <= first_speech(np.concatenate([hiss, speech(name) / 4])) < 40000


def test_a_pause_is_kept_as_far_as_it_holds_no_speech(recorded):
    chosen, audio, cues = recorded
    found = [context for _, context in contexts(chosen)]
    assert [context.gap for context in found[:7]] == [0.25, None, None, 0, 0.5, 1, 1.5]
    assert 2.5 < found[1].pause.seconds < 3 and found[2].pause.seconds == 30
    assert (found[-1].pause.seconds, found[-1].gap) == (0.5, None)
    for context, (_, _, end) in zip(found, cues, strict=True):
        wave = context.pause.load() if context.pause else audio[:0]
        np.testing.assert_array_equal(wave, audio[round(end * 16000) :][: len(wave)])
    assert len(kaldiio.load_scp(str(chosen.data / "train/pause.scp"))) == 22
    assert run_stages(chosen, "prepare") == []


def test_no_window_reaches_across_a_clip_that_is_left_out(recorded):
    assert [c.gap for _, c in contexts(recorded[0], lambda n: n != 5)[3:6]] == [0, None, 1.5]


def test_pauses_survive_a_move_of_the_working_folder(recorded, tmp_path):
    shutil.copytree(recorded[0].workdir, tmp_path / "moved")
    moved = experiment(tmp_path / "moved")
    run_stages(moved, "stats")
    assert contexts(moved)[0][1].pause.audio.startswith(str(tmp_path / "moved"))


def test_a_recorded_window_is_the_recording_itself(recorded, target_encoder):
    chosen, audio, cues = recorded
    examples = [Example(u, 20, context) for u, context in contexts(chosen)]
    config = TrainConfig(windows={"non_speech_share": 0.2})
    render, kinds = WindowLoader(Examples.of(examples), NO_AUGMENTATION, config.windows), set()
    epochs = (epoch(sampler(examples, target_encoder, config, 2), n) for n in range(8))
    for plan in (plan for steps in epochs for step in steps for plan in step if plan.recorded):
        window = render(plan, np.random.default_rng(0))
        if plan.clips:
            offset = cues[plan.clips[0].example][1] - plan.clips[0].start
        else:
            offset = cues[plan.fills[0].example][2] + plan.fills[0].skip
        heard = np.trim_zeros(window.audio, "b")
        np.testing.assert_array_equal(heard, audio[round(offset * 16000) :][: len(heard)])
        inside = [cue for cue in cues if offset < cue[2] - 1e-6 <= offset + plan.seconds]
        inside = [
            (t, a - offset, b - offset)
            for t, a, b in inside
            if a < offset + len(heard) / 16000 - 1e-6
        ]
        assert [s[:3] for s in window.segments] == [pytest.approx(cue) for cue in inside]
        assert not plan.abridged or len(heard) <= len(window.audio) - 16000
        kinds |= {"cut off"} if plan.cut_off else set()
        kinds |= {"no speech" if not plan.clips else "led in" if plan.clips[0].start else "plain"}
    assert kinds == {"cut off", "no speech", "led in", "plain"}


gaps = st.one_of(st.none(), st.floats(-0.2, 30))
chains = st.lists(
    st.tuples(st.floats(0.05, 30), st.integers(1, 442), gaps), min_size=1, max_size=50
)


@given(chains, st.floats(0, 1), st.sampled_from([1, 1, 2, 3]), st.integers(0, 99))
def test_an_epoch_of_recordings_holds_every_clip_by_its_weight(
    target_encoder, chain, fine, weight, seed
):
    def utterance(seconds):
        return Utterance("", "a", "", "", seconds, "it", "")

    chain[-1] = (*chain[-1][:2], None)
    examples = [
        Example(
            utterance(s), t, Context("", utterance(g) if g and g > 0 else None, g), weight=weight
        )
        for s, t, g in chain
    ]
    plan = sampler(
        examples, target_encoder, TrainConfig(seed=seed), max(1, round(fine * len(chain)))
    )
    windows = [window for step in epoch(plan, 0) for window in step]
    heard = sorted(clip.example for window in windows for clip in window.clips)
    assert heard == sorted([*range(len(chain))] * weight)
    for window in windows:
        assert all(clip.end <= window.seconds <= 30 for clip in window.clips)
        assert all(
            0 <= f.start <= f.start + f.seconds <= window.seconds + 1e-9 for f in window.fills
        )
        stamps = 2 * len(window.clips) + bool(window.cut_off) if window.timestamps else 1
        assert 4 + stamps + sum(examples[clip.example].tokens for clip in window.clips) <= 448
        for a, b in pairwise(window.clips if window.recorded else []):
            assert (b.example, b.start) == (a.example + 1, a.end + chain[a.example][2])


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 200), st.integers(0, 40))))
def test_no_pause_overlaps_a_clip(spans):
    clips = [
        Clip(Recording("file", name), a, a + size if size else None) for name, a, size in spans
    ]
    for n, pause in pauses_after(clips).items():
        assert pause.start == clips[n].end < pause.end <= pause.start + 30
        for clip in (clip for clip in clips if clip.recording == pause.recording):
            assert clip.start >= pause.end or (clip.end or np.inf) <= pause.start


def test_made_up_noise_follows_its_seed_and_varies():
    sounds = [synthetic_noise(0.5 + n / 7, np.random.default_rng(n)) for n in range(40)]
    assert [len(sound) for sound in sounds] == [round((0.5 + n / 7) * 16000) for n in range(40)]
    np.testing.assert_array_equal(sounds[0], synthetic_noise(0.5, np.random.default_rng(0)))
    peaks = [np.abs(sound).max() for sound in sounds]
    assert min(peaks) == 0 and 0.3 < max(peaks) <= 1
