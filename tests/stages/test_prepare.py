import shutil
from collections import Counter

import kaldiio
import numpy as np
import pytest
import soundfile
import soxr

import forms
from asrtune.corpus.kaldi import read_values
from asrtune.errors import UserError
from asrtune.scoring.normalise import normalise
from asrtune.stages import prepare as stage
from helpers import (
    CORPUS,
    DEMO,
    SENTENCES,
    TINY,
    audio_path,
    experiment,
    prepare,
    rejected,
    run_stages,
    speech,
    tables,
    write_corpus,
)


def test_the_demo_is_small_and_its_splits_share_no_sentence():
    assert sum(file.stat().st_size for file in CORPUS.rglob("*")) < 5e6
    pairs = {(normalise(row["text"], "it"), row["split"]) for row in DEMO.values()}
    assert len(pairs) == len(dict(pairs))
    assert 0.17 < sum(row["split"] == "test" for row in DEMO.values()) / len(DEMO) < 0.23


def test_the_output_is_a_kaldi_folder_that_kaldiio_reads(tmp_path):
    chosen = prepare(tmp_path / "a b", data=write_corpus(tmp_path / "c.csv", SENTENCES[:40]), nj=2)
    seen = []
    for split in ("train", "valid", "test"):
        folder = chosen.data / split
        keys = list(read_values(folder / "text"))
        assert keys == sorted(keys, key=str.encode)
        for table in ("wav.scp", "utt2spk", "spk2utt", "utt2dur", "utt2lang"):
            assert list(read_values(folder / table)) == keys
        rate, samples = kaldiio.load_scp(str(folder / "wav.scp"))[keys[0]]
        assert rate == 16000
        np.testing.assert_array_equal(samples, speech(keys[0]))
        seen += keys
    assert sorted(seen) == sorted(SENTENCES[:40])


def test_audio_is_read_by_content_and_bad_files_are_listed(tmp_path, corpus):
    original = speech(SENTENCES[20])
    stereo = np.repeat(soxr.resample(original, 16000, 44100)[:, None], 2, axis=1)
    soundfile.write(tmp_path / "flac.wav", stereo, 44100, format="flac")
    (tmp_path / "broken.wav").write_text("not audio")
    with open(corpus, "a") as table:
        table.write(f"flac.wav,x,train\nbroken.wav,x,train\n{audio_path('added')},,train\n")
    chosen = prepare(tmp_path, data=corpus)
    stored = next(u for u in chosen.utterances("train") if u.id == "flac").load()
    assert abs(len(stored) - len(original)) < 3
    assert np.corrcoef(stored[:9000], original[:9000])[0, 1] > 0.99
    assert [(line, reason.split(":")[0]) for line, reason in rejected(chosen)] == [
        (19, "audio cannot be decoded"),
        (20, "no transcript"),
    ]


def test_test_audio_is_never_trained_on(tmp_path, corpus):
    shutil.copy(audio_path(SENTENCES[15]), tmp_path / "copy.opus")
    with open(corpus, "a") as table:
        table.write("copy.opus,other words,train\n")
    assert rejected(prepare(tmp_path, data=corpus)) == [
        (18, f"same audio as a clip of the test set: {SENTENCES[15]}")
    ]


def test_a_kaldi_folder_with_segments_commands_and_arks(tmp_path, corpus):
    folder, wave = tmp_path / "kaldi/train", speech("demo-congrats")
    folder.mkdir(parents=True)
    soundfile.write(tmp_path / "r.wav", wave, 16000)
    entries = {"a": (8000, (wave[::2] * 32767).astype(np.int16))}
    kaldiio.save_ark(str(tmp_path / "w.ark"), entries)
    kaldiio.save_ark(str(tmp_path / "p.ark"), entries, write_function="pickle")
    recordings = [
        "file r.wav",
        "pipe cat r.wav |",
        "ark w.ark:2",
        "pkl p.ark:2",
        "bad echo oops >&2; false |",
    ]
    segments = [
        "file 0 1",
        "pipe 1 3",
        "ark 3 6",
        "file 25 -1",
        f"file 26 {len(wave) / 16000 + 0.005}",
    ]
    segments += ["file 20 40", "pkl 0 1", "bad 0 1"]
    (folder / "wav.scp").write_text("\n".join(recordings))
    (folder / "segments").write_text("".join(f"u{n} {s}\n" for n, s in enumerate(segments)))
    (folder / "text").write_text("".join(f"u{n} word\n" for n in range(len(segments))))
    valid = write_corpus(tmp_path / "v.csv", SENTENCES[20:22])

    chosen = prepare(tmp_path, train_data=folder, valid_data=valid, test_data=corpus)
    end = len(wave) / 16000
    assert [u.seconds for u in chosen.utterances("train")] == pytest.approx(
        [1, 2, 3, end - 25, end - 26]
    )
    np.testing.assert_array_equal(chosen.utterances("train")[1].load(), wave[16000:48000])
    overshoot, pickled, failed = (reason for _, reason in rejected(chosen))
    assert "outside its recording" in overshoot
    assert "no audio in the ark" in pickled
    assert "exited 1: oops" in failed


def test_a_prepared_folder_is_itself_a_corpus(tmp_path, corpus):
    first = prepare(tmp_path / "first", data=corpus)
    second = prepare(tmp_path / "second", data=first.data)
    for split in ("train", "valid", "test"):
        for table in ("text", "utt2digest"):
            assert read_values(second.data / split / table) == read_values(
                first.data / split / table
            )


def test_several_test_sets_are_named_for_their_files(tmp_path):
    train = write_corpus(tmp_path / "t.csv", SENTENCES[:10])
    tests = [write_corpus(tmp_path / f"{n}.csv", [SENTENCES[10 + k]]) for k, n in enumerate("ab")]
    chosen = prepare(tmp_path, train_data=train, test_data=" ".join(map(str, tests)))
    sizes = {name: len(chosen.utterances(name)) for name in ("train", "valid", "test_a", "test_b")}
    assert sizes == {"train": 9, "valid": 1, "test_a": 1, "test_b": 1}


def test_a_bad_corpus_stops_the_run_and_loses_nothing(tmp_path, corpus):
    before = prepare(tmp_path, data=corpus).utterances("train")
    (tmp_path / "junk.wav").write_text("junk")
    (tmp_path / "bad.csv").write_text("audio,text\n" + "junk.wav,x\n" * 5)
    with pytest.raises(
        UserError, match=r"(?s)5 of 5 rows.*bad\.csv, line 2: audio cannot be decoded"
    ):
        prepare(tmp_path, data=tmp_path / "bad.csv")
    continued = experiment(tmp_path)
    assert (continued.options.data[0].location, continued.utterances("train")) == (
        str(corpus),
        before,
    )


def test_a_test_set_with_no_usable_row_is_not_replaced_by_training_clips(tmp_path, corpus):
    (tmp_path / "t.csv").write_text("audio,text\ngone.wav,x\n")
    with pytest.raises(UserError, match=r"no clip that can be used\. Line 2: audio file not found"):
        prepare(tmp_path, train_data=corpus, test_data=tmp_path / "t.csv")


def test_failed_commands_are_tried_again_once_their_cause_is_mended(tmp_path, monkeypatch):
    names = SENTENCES[:5]
    (tmp_path / "wav.scp").write_text("".join(f"{n} $TOOL '{audio_path(n)}' |\n" for n in names))
    (tmp_path / "text").write_text("".join(f"{n} {n}\n" for n in names))
    monkeypatch.setenv("TOOL", "no-such-program")
    with pytest.raises(UserError, match="no-such-program"):
        prepare(tmp_path, data=tmp_path)
    monkeypatch.setenv("TOOL", "cat")
    assert len(prepare(tmp_path, data=tmp_path).utterances("train")) == 3


def test_the_users_own_data_folder_is_never_written_over(tmp_path, corpus):
    (tmp_path / "data/train").mkdir(parents=True)
    with pytest.raises(UserError, match="--workdir"):
        prepare(tmp_path, data=corpus)


def test_a_changed_corpus_is_prepared_anew_and_the_old_one_kept(tmp_path, corpus):
    chosen = prepare(tmp_path, data=corpus)
    old = read_values(chosen.data / "train/text")
    assert run_stages(chosen, "prepare") == []
    corpus.write_text(corpus.read_text().replace(old[SENTENCES[0]], "corrected"))
    assert run_stages(chosen, "prepare") == ["prepare"]
    assert read_values(chosen.data / "train/text")[SENTENCES[0]] == "corrected"
    assert read_values(chosen.folder / "previous/1/data/train/text") == old
    assert len(list(chosen.dump.glob("audio/*.ark"))) == 1  # the audio was not decoded again


def test_a_working_folder_can_be_moved_with_the_corpus_in_it(tmp_path, corpus):
    (tmp_path / "old").mkdir()
    run_stages(prepare(tmp_path / "old", data=corpus.rename(tmp_path / "old/c.csv")), "stats")
    moved = experiment((tmp_path / "old").rename(tmp_path / "new"))
    assert moved.options.data[0].location == str(tmp_path / "new/c.csv")
    assert run_stages(moved, "stats") == []
    np.testing.assert_array_equal(moved.utterances("train")[0].load(), speech(min(SENTENCES[:12])))


def test_added_rows_move_no_old_row_and_only_they_are_decoded(tmp_path):
    before = prepare(tmp_path, data=write_corpus(tmp_path / "c.csv", SENTENCES[30:60]))
    old = tables(before, "wav.scp")
    new = tables(
        prepare(tmp_path, data=write_corpus(tmp_path / "c.csv", SENTENCES[:90])), "wav.scp"
    )
    assert all(new[key].items() > table.items() for key, table in old.items())


def test_an_interrupted_run_decodes_only_what_is_missing(tmp_path):
    chosen = experiment(
        tmp_path, data=write_corpus(tmp_path / "c.csv", SENTENCES[:40]), lang="it", model=TINY, nj=2
    )
    assert stage.begin(chosen) == 2
    stage.work(chosen, 2)
    (first,) = chosen.dump.glob("audio/*.ark")
    written = first.stat().st_mtime_ns
    run_stages(chosen, "prepare")
    arks = [place.split(":")[0] for t in tables(chosen, "wav.scp").values() for place in t.values()]
    assert (len(arks), arks.count(str(first)), first.stat().st_mtime_ns) == (40, 20, written)

    first.unlink()
    assert run_stages(chosen, "prepare") == ["prepare"]
    assert all(len(u.load()) for u in chosen.utterances("train"))


def test_a_segment_that_overlaps_a_test_segment_is_never_trained_on(tmp_path):
    spans = [(0, 2, "train"), (2, 4, "train"), (4, 6, "test"), (5.5, 8, "train"), ("", "", "train")]
    rows = [
        (audio_path("demo-congrats"), f"t {n}", *span)
        for n, span in enumerate([*spans, (9, 11, "valid")])
    ]
    chosen = prepare(
        tmp_path,
        data=forms.table(tmp_path / "c.csv", [("audio", "text", "start", "end", "split"), *rows]),
    )
    assert [u.text for u in chosen.utterances("train")] == ["t 0", "t 1"]
    assert rejected(chosen) == [
        (line, "overlaps a clip of the test set: demo-congrats") for line in (5, 6)
    ]


def test_equal_file_names_in_two_folders_get_their_own_ids(tmp_path, clips):
    for n, clip in enumerate(clips):
        forms.place(clip, tmp_path / f"day {n % 2}" / f"{n // 2}.flac")
    rows = [(f"day {n % 2}/{n // 2}.flac", clip.text) for n, clip in enumerate(clips)]
    chosen = prepare(tmp_path, data=forms.table(tmp_path / "c.csv", rows))
    found = {u.text: u.seconds for s in ("train", "valid", "test") for u in chosen.utterances(s)}
    assert found == {clip.text: soundfile.info(clip.audio).duration for clip in clips}


def test_several_corpora_and_languages_are_each_in_every_set(tmp_path):
    italian = write_corpus(tmp_path / "a.csv", SENTENCES[:20])
    own_splits = ["train"] * 4 + ["valid", "test"]
    german = write_corpus(tmp_path / "b.csv", SENTENCES[20:26], own_splits)
    chosen = prepare(tmp_path, data=[italian, f"deu={german}"])
    counts = {split: Counter(t.values()) for (split, _), t in tables(chosen, "utt2lang").items()}
    assert counts == {
        "train": {"it": 16, "de": 4},
        "valid": {"it": 2, "de": 1},
        "test": {"it": 2, "de": 1},
    }


def test_a_corpus_in_another_language_than_lang_is_a_doubt(tmp_path, clips):
    folder = forms.common_voice(tmp_path / "in", clips)
    with pytest.raises(UserError, match=r"the corpus says it.*--data sc=PATH"):
        prepare(tmp_path, data=folder, lang="sc")
    assert prepare(tmp_path, data=f"sc={folder}", lang="sc").utterances("test")[0].lang == "sc"


def test_caps_decode_only_a_sample_and_list_the_rest(tmp_path):
    data = write_corpus(tmp_path / "c.csv", SENTENCES[:100])
    chosen = prepare(tmp_path, data=data, max_train_clips=12, max_eval_clips=1)
    assert [len(t) for t in tables(chosen, "text").values()] == [1, 12, 1]
    assert len(rejected(chosen)) == 86
    assert sum(len(np.load(index)) for index in chosen.dump.glob("audio/*-*.npy")) < 25
    assert tables(prepare(tmp_path, data=data), "text") == tables(
        prepare(tmp_path / "fresh", data=data), "text"
    )


def test_too_few_clips_are_refused(tmp_path):
    with pytest.raises(UserError, match="too few"):
        prepare(tmp_path, data=write_corpus(tmp_path / "c.csv", SENTENCES[:2]))
