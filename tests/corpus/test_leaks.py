"""Leaks that only their sound shows."""

import shutil

import numpy as np
import pytest
import soundfile
import soxr

import forms
from helpers import DEMO, SENTENCES, evaluated, prepare, rejected, speech, write_recording
from leaks import CHANGES, matches


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_is_found_and_nothing_else(change):
    clips = list(map(speech, SENTENCES[:40]))
    assert matches([CHANGES[change](audio) for audio in clips[:20]], clips) == {
        (n, n) for n in range(20)
    }


def test_two_readings_of_a_sentence_and_a_shared_jingle_are_no_match():
    by_text = {}
    for name, row in DEMO.items():
        by_text.setdefault(row["text"].lower(), []).append(name)
    readings = [list(map(speech, names[:2])) for names in by_text.values() if len(names) > 1]
    readings = [(a, b) for a, b in readings if abs(len(a) - len(b)) > 800]
    assert len(readings) >= 3 and not matches(*map(list, zip(*readings, strict=True)))
    jingle = speech("demo-congrats")[:12000]
    first, second = (np.concatenate([jingle, speech(name)]) for name in SENTENCES[2:4])
    assert not matches([first], [second])


def test_training_loses_the_cues_that_test_clips_were_cut_from(tmp_path):
    audio, cues = write_recording(
        tmp_path / "in/talk", [p for name in SENTENCES[:14] for p in (1.0, name)]
    )
    rows = []
    for n, (start, end) in enumerate([(cues[2][1] + 0.2, cues[2][2]), (cues[6][1], cues[7][2])]):
        part = audio[round(start * 16000) : round(end * 16000)]
        soundfile.write(tmp_path / f"{n}.mp3", soxr.resample(part / 2, 16000, 44100), 44100)
        rows.append((f"{n}.mp3", "parole"))
    test = forms.table(tmp_path / "test.csv", [("audio", "text"), *rows])
    chosen = prepare(tmp_path, train_data=tmp_path / "in", test_data=test)
    kept = {u.text for name in ("train", "valid") for u in chosen.utterances(name)}
    assert kept == {text for n, (text, _, _) in enumerate(cues) if n not in (2, 6, 7)}
    assert [why for _, why in rejected(chosen)] == [
        f"has sound of a clip of the test set: {n}" for n in "011"
    ]


def test_a_copy_of_what_a_model_heard_counts_as_seen(tmp_path, corpus, small_ctc):
    chosen = prepare(tmp_path, data=corpus)
    model = shutil.copytree(small_ctc("hubert"), tmp_path / "tuned")
    (model / "trained_on").write_text("\n".join(u.audio_digest for u in chosen.utterances("train")))
    for n, name in enumerate([SENTENCES[0], SENTENCES[30]]):
        soundfile.write(tmp_path / f"{n}.mp3", speech(name), 16000)
    table = forms.table(tmp_path / "new.csv", [("audio", "text"), ("0.mp3", "a"), ("1.mp3", "b")])
    (row,) = evaluated(tmp_path, model, data=table)["models"]
    assert (row["seen_clips"], row["utterances"]) == (1, 1)
