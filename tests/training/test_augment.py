"""Noise, rooms, volume and time warp; and prompts."""

import numpy as np
import pytest
import soundfile

import forms
from asrtune.config import AugmentConfig
from asrtune.corpus.pauses import in_context
from asrtune.errors import UserError
from asrtune.models.whisper.family import Whisper
from asrtune.models.window import TrainSegment, Window
from asrtune.training.augment import WaveAugment
from helpers import SENTENCES, STAGES, audio_path, experiment, prepare, run_stages, speech

WAVE = speech(SENTENCES[0])


def heard(seed=0, **settings):
    wave = WaveAugment(AugmentConfig(**settings))(WAVE, np.random.default_rng(seed))
    assert wave.shape == WAVE.shape and wave.dtype == np.float32 and np.abs(wave).max() <= 1
    return wave


def write_noise(path, seconds=0.3, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.random.default_rng(1).uniform(-0.5, 0.5, int(seconds * rate)), rate)
    return path


@pytest.mark.parametrize("source", ["noises", "noises/deep/a.WAV", "wav.scp"])
def test_noise_comes_at_its_ratio_from_a_folder_a_file_or_a_list(tmp_path, source):
    write_noise(tmp_path / "noises/deep/a.WAV", rate=44100)
    forms.write(tmp_path / "noises/README.txt", "no audio")
    forms.write(tmp_path / "wav.scp", "hum noises/deep/a.WAV\n")
    for seed in range(3):
        added = heard(seed, noise=tmp_path / source, noise_share=1) - WAVE
        assert 13 <= 20 * np.log10(WAVE.std() / added.std()) <= 15
    np.testing.assert_array_equal(heard(noise=tmp_path / source, noise_share=0), WAVE)


def test_a_room_adds_its_echo_and_keeps_time_and_loudness(tmp_path):
    response = np.zeros(4000)
    response[[500, 2100]] = 0.8, 0.4
    soundfile.write(tmp_path / "room.wav", response, 16000)
    expected = WAVE + 0.5 * np.pad(WAVE, (1600, 0))[: len(WAVE)]
    expected *= np.linalg.norm(WAVE) / np.linalg.norm(expected)
    np.testing.assert_allclose(heard(rooms=tmp_path, room_share=1), expected, atol=1e-3)


def test_volume_is_set_and_a_time_warp_keeps_the_ends():
    assert np.abs(heard(peak=0.25)).max() == pytest.approx(0.25)
    warped = heard(time_warp_seconds=0.05)
    assert warped[[0, -1]] == pytest.approx(WAVE[[0, -1]]) and not np.allclose(warped, WAVE)


def test_a_bad_noise_is_named_before_training(tmp_path):
    for message, write in {
        "does not exist": lambda: None,
        "holds no audio": (tmp_path / "n").mkdir,
        "a.wav is silent": lambda: soundfile.write(tmp_path / "n/a.wav", np.zeros(800), 16000),
        "a.wav: audio cannot": lambda: forms.write(tmp_path / "n/a.wav", "text"),
    }.items():
        write()
        with pytest.raises(UserError, match=message):
            heard(noise=tmp_path / "n")


def test_a_path_holds_from_where_it_was_typed(tmp_path, corpus, mini, monkeypatch):
    write_noise(tmp_path / "typed/noises/a.wav")
    config = forms.write(tmp_path / "conf/train.yaml", "augment: {rooms: ../typed/noises}")
    monkeypatch.chdir(tmp_path / "typed")
    options = {"data": corpus, "lang": "it", "model": mini, "train_config": config}
    chosen = experiment(tmp_path / "work", "max_steps=1", "augment.noise=noises", **options)
    run_stages(chosen, *STAGES[:3])
    monkeypatch.chdir(tmp_path)
    again = experiment(tmp_path / "work")
    assert again.train.augment.noise == again.train.augment.rooms == tmp_path / "typed/noises"
    assert run_stages(again, "train") == []
    write_noise(tmp_path / "typed/noises/b.wav")
    assert run_stages(again, "train") == ["train"]


def test_the_previous_text_is_given_or_comes_from_the_same_recording_and_set(tmp_path):
    long = audio_path("demo-congrats")
    spans = [(0, 2, ""), (2.5, 4, ""), (4, 6, "given"), (6, 8, "<na>"), (11, 13, ""), (13, 15, "")]
    rows = [
        (f"u{n}", long, a, b, f"text {n}", prev, "train") for n, (a, b, prev) in enumerate(spans)
    ]
    rows += [
        (s, audio_path(n), "", "", s, "", s)
        for s, n in zip(["valid", "test"], SENTENCES, strict=False)
    ]
    header = ("id", "audio", "start", "end", "text", "text_prev", "split")
    chosen = prepare(tmp_path, data=forms.table(tmp_path / "c.csv", [header, *rows]))
    clips = [u for u in chosen.utterances("train") if u.id != "u4"]
    found = {u.id: context.previous for u, context in in_context(chosen.data / "train", clips)}
    assert found == {"u0": "", "u1": "text 0", "u2": "given", "u3": "", "u5": ""}


@pytest.mark.parametrize(("words", "kept"), [(1, 192), (300, 142), (442, 0)])
def test_a_prompt_is_cut_from_the_left_to_fit_and_has_no_loss(tiny, words, kept):
    target_encoder, prompt = Whisper().load_target_encoder(tiny, {}), "uno " * 300 + "due"
    window = Window(None, (TrainSegment(" ".join("a" * words), 0, 1),), "it")
    plain, prompted = (
        target_encoder.labels(window),
        target_encoder.labels(window._replace(prompt=prompt)),
    )
    head = [50361, *target_encoder.encode(prompt)[-kept:]] if kept else []
    assert prompted.tokens == head + plain.tokens and len(prompted.tokens) <= 448
    assert prompted.targets == {len(head) + n: token for n, token in plain.targets.items()}
