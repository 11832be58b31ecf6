import numpy as np
import soundfile

from asrtune.corpus.kaldi import read_values
from helpers import DEMO, SENTENCES, audio_path, experiment, prepare, read_json, run_stages, speech


def surveyed(tmp_path, corpus, *rows):
    with open(corpus, "a", encoding="utf-8") as table:
        table.writelines(f'{audio},"{text}",{split}\n' for audio, text, split in rows)
    chosen = prepare(tmp_path, data=corpus)
    run_stages(chosen, "stats")
    return chosen, chosen.folder / "stats"


def test_what_training_leaves_out_is_listed_and_test_sets_stay_whole(tmp_path, corpus):
    chosen, stats = surveyed(
        tmp_path,
        corpus,
        (audio_path("priv-callee-options"), "lungo", "train"),
        (audio_path("added"), "parola " * 500, "train"),
        (audio_path("demo-congrats"), "parola " * 500, "test"),
    )
    assert read_values(stats / "left_out") == {
        "added": "more tokens than places in a window: it needs 1000 and has 442",
        "priv-callee-options": "longer than the model's window of 30 s",
    }
    shapes = read_values(stats / "test/speech_shape")
    assert shapes == {u.id: str(len(u.load())) for u in chosen.utterances("test")}
    assert int(read_values(stats / "test/text_shape")["demo-congrats"]) >= 500


def test_likely_mislabelled_rows_are_named_and_kept(tmp_path, corpus):
    name = SENTENCES[20]
    text, wave = DEMO[name]["text"], speech(name)
    soundfile.write(tmp_path / "silent.wav", wave / 1000, 16000)
    soundfile.write(tmp_path / "clipped.wav", np.clip(wave * 8, -1, 1) / 2, 16000)
    chosen, stats = surveyed(
        tmp_path,
        corpus,
        ("silent.wav", text, "train"),
        ("clipped.wav", text, "train"),
        (audio_path("added"), text * 3, "train"),
        (audio_path("demo-congrats"), "Bravo.", "train"),
        (audio_path(SENTENCES[0]), text, "train"),
    )
    assert {key: why.split(":")[0] for key, why in read_values(stats / "suspects").items()} == {
        "silent": "silent",
        "clipped": "clipped",
        "added": "too much text for its audio",
        "demo-congrats": "too little text for its audio",
        SENTENCES[0]: "the same audio has another transcript",
        f"{SENTENCES[0]}_2": "the same audio has another transcript",
    }
    assert len(chosen.utterances("train")) == 17


def test_the_account(tmp_path, corpus, capsys):
    chosen, stats = surveyed(
        tmp_path,
        corpus,
        (audio_path(SENTENCES[20]), "Una frase sola\u200d.", "train"),
        (audio_path(SENTENCES[21]), "una frase sola\u200d", "test"),
        (audio_path(SENTENCES[22]), "Una frase con ø e ø.", "test"),
    )
    record, train = read_json(stats / "stats.json"), chosen.utterances("train")
    assert record["rare_characters"]["\u200d"] == 1
    assert record["sets"]["test"]["unseen_characters"]["ø"] == 2
    assert record["sets"]["train"]["seconds"]["max"] == round(max(u.seconds for u in train), 2)
    said = capsys.readouterr().out
    for line in (stats / "account.txt").read_text().splitlines():
        assert line in said
    assert "1 of the 4 test clips share their sentence with training" in said

    assert run_stages(experiment(tmp_path, "max_steps=5"), "stats") == []
    assert "in 5 steps" in (stats / "account.txt").read_text()
