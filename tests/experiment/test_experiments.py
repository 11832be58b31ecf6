"""Running again: an experiment keeps its sets, its split, its model and the user's corrections."""

import json
import os
import shutil
import subprocess

import pytest
import soundfile

from asrtune.corpus.kaldi import read_values
from asrtune.errors import UserError
from asrtune.stages import prepare as stage
from helpers import (
    DEMO,
    ROOT,
    SENTENCES,
    STAGES,
    asrtune,
    digests,
    edit_text,
    experiment,
    prepare,
    read_json,
    rejected,
    run_sh,
    run_stages,
    snapshot,
    speech,
    tables,
    write_corpus,
)

QUICK = ("max_steps=1", "batch_seconds=2", "checks=no")


@pytest.fixture
def trained(tmp_path, small_ctc):
    """An experiment `a`, with its base model and its corpus inside the working folder."""
    workdir = tmp_path / "w"
    base = shutil.copytree(small_ctc("wav2vec2"), workdir / "base")
    options = {"lang": "it", "model": base, "method": "lora", "tag": "a"}
    chosen = experiment(
        workdir, *QUICK, data=write_corpus(workdir / "c.csv", SENTENCES[:20]), **options
    )
    run_stages(chosen, *STAGES)
    return chosen


def again(chosen, *settings, **options):
    """The stages that have work to do, in a command that continues the experiment."""
    return run_stages(
        experiment(chosen.workdir, *settings, **{"tag": chosen.tag} | options), *STAGES
    )


def test_another_corpus_changes_nothing_of_a_grown_experiment(trained):
    first = {name: digests(trained, name) for name in ("train", "valid", "test")}
    write_corpus(trained.workdir / "c.csv", SENTENCES[:50])
    assert again(trained) == list(STAGES)
    assert all(digests(trained, name) > old for name, old in first.items())
    before = snapshot(trained.folder)
    other = prepare(trained.workdir, data=write_corpus(trained.workdir / "b.csv", SENTENCES[40:70]))
    assert snapshot(trained.folder) == before
    assert read_values(trained.workdir / "data/test/text") == read_values(other.data / "test/text")
    assert again(trained) == []
    assert read_values(trained.workdir / "data/test/text") == read_values(
        trained.data / "test/text"
    )


def test_a_new_test_set_trains_nothing_and_has_no_clip_that_was_trained_on(trained):
    known, held = trained.utterances("train")[0].id, digests(trained, "test")
    given = write_corpus(trained.workdir / "t.csv", [known, *SENTENCES[30:33]])
    options = {"lang": "it", "model": trained.source.name, "method": "lora", "test_data": given}
    assert "train" not in again(trained, *QUICK, data=trained.workdir / "c.csv", **options)
    assert [u.id for u in trained.utterances("test")] == sorted(SENTENCES[30:33])
    assert digests(trained, "test_earlier") == held
    assert rejected(trained) == [(2, "a test clip that this experiment has been trained on")]


def test_two_tags_prepare_at_once(tmp_path, corpus, mini):
    first, second = (experiment(tmp_path, data=corpus, lang="it", model=mini, tag=t) for t in "ab")
    assert stage.begin(first) == 1
    (unfinished := tmp_path / f"dump/audio/.{stage._store(first)._owner}0-1.ark.1.partial").touch()
    run_stages(second, "prepare")
    assert unfinished.exists()
    stage.work(first, 1)
    stage.finish(first)
    assert tables(first, "text", "utt2digest") == tables(second, "text", "utt2digest")


def test_a_child_is_never_judged_on_what_an_ancestor_heard(trained, tmp_path):
    options = {"lang": "it", "model": trained.folder / "model", "method": "lora"}
    data = write_corpus(tmp_path / "more.csv", SENTENCES[20:30])
    run_stages(child := experiment(tmp_path / "x", *QUICK, data=data, **options), *STAGES[:3])
    heard = digests(trained, "train") | digests(child, "train")
    options["model"] = shutil.copytree(child.folder / "model", tmp_path / "copied")

    data = write_corpus(tmp_path / "all.csv", SENTENCES[:36])
    split = prepare(tmp_path / "y", data=data, split_seed=1, **options)
    assert heard <= digests(split, "train") and digests(split, "test") and digests(split, "valid")

    known = trained.utterances("train")[0].id
    test = write_corpus(tmp_path / "t.csv", [known, *SENTENCES[40:42]])
    data = write_corpus(tmp_path / "new.csv", SENTENCES[50:60])
    run_stages(
        given := experiment(tmp_path / "z", *QUICK, data=data, test_data=test, **options), *STAGES
    )
    scores = read_json(given.folder / "results.json")["sets"]["test"]
    assert (scores["seen_clips"], scores["tuned"]["utterances"]) == (1, 2)
    assert "1 more test clips are left out" in (given.folder / "report.html").read_text()
    assert "could not be checked" not in (given.folder / "report.html").read_text()
    assert "could not be checked" in (trained.folder / "report.html").read_text()


def test_a_trials_caps_hold_only_while_its_sets_do(trained):
    assert again(trained, max_train_clips=4)
    assert len(experiment(trained.workdir, stage=3).utterances("train")) == 4
    assert experiment(trained.workdir, stage=3).options.max_train_clips == 4
    assert again(trained) == ["prepare"]  # the first model is back, with its results
    assert len(trained.utterances("train")) == 16


def test_the_first_lines_name_what_the_command_did_not_give(trained):
    printed = run_sh(trained.workdir, "--stage", 2, "--stop_stage", 2, "--set", "seed=1").stdout
    line = printed.splitlines()[1]
    for words in (f"--data {trained.workdir}/c.csv", "--lang it", "--tag a", "--set max_steps=1"):
        assert words in line
    assert "seed" not in line


def test_audio_is_known_by_its_content(tmp_path):
    names = SENTENCES[:6]
    for n, name in enumerate(names):
        soundfile.write(tmp_path / f"{n}.wav", speech(name)[:16000], 16000)
    (tmp_path / "c.csv").write_text("audio,text\n" + "".join(f"{n}.wav,t{n}\n" for n in range(6)))
    chosen = prepare(tmp_path, data=tmp_path / "c.csv")
    (tmp_path / "0.wav").touch()
    assert run_stages(chosen, "prepare") == []
    before, times = tables(chosen, "utt2digest"), (tmp_path / "1.wav").stat()
    soundfile.write(tmp_path / "1.wav", speech(SENTENCES[7])[:16000], 16000)
    os.utime(tmp_path / "1.wav", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert run_stages(chosen, "prepare") and tables(chosen, "utt2digest") != before


def test_a_copy_of_the_working_folder_is_up_to_date_and_stands_alone(trained, tmp_path):
    (trained.workdir / "noise").mkdir()
    soundfile.write(trained.workdir / "noise/n.wav", speech(SENTENCES[60]), 16000)
    assert again(trained, f"augment.noise={trained.workdir}/noise")
    subprocess.run(["cp", "-r", trained.workdir, tmp_path / "copy"], check=True)
    shutil.rmtree(trained.workdir)
    assert again(copy := experiment(tmp_path / "copy")) == []
    assert len(copy.utterances("test")[0].load())
    assert str(tmp_path / "copy/dump") in (tmp_path / "copy/data/test/wav.scp").read_text()


def test_a_default_that_a_release_changes_is_noticed_and_a_new_key_is_not(trained, capsys):
    path = trained.folder / ".train.json"
    record = read_json(path)
    del record["settings"]["patience"]
    path.write_text(json.dumps(record))
    assert again(trained) == []
    record["settings"]["weight_decay"] = 0.5
    path.write_text(json.dumps(record))
    assert (
        "train" in again(trained) and "Changed: settings (weight_decay)" in capsys.readouterr().out
    )


def test_a_recipes_script_runs_again_when_what_it_reads_has_changed(tmp_path, mini, monkeypatch):
    recipe = tmp_path / "r"
    (recipe / "local").mkdir(parents=True)
    (recipe / "local/data.sh").write_text('cat "$TABLE" more.csv >"$1/metadata.csv"\n')
    (recipe / "more.csv").touch()

    def run(**options):
        chosen = experiment(recipe, recipe=recipe, lang="it", model=mini, **options)
        worked = run_stages(chosen, "fetch", "prepare")
        return worked, sum(map(len, tables(chosen, "text").values()))

    monkeypatch.setenv("TABLE", str(write_corpus(tmp_path / "one.csv", SENTENCES[:5])))
    assert run(tag="a") == (["fetch", "prepare"], 5) and run() == ([], 5)
    monkeypatch.setenv("TABLE", str(write_corpus(tmp_path / "two.csv", SENTENCES[:6])))
    assert run(tag="b") == (["fetch", "prepare"], 6)
    write_corpus(tmp_path / "two.csv", SENTENCES[:7])
    assert run() == (["fetch", "prepare"], 7)
    (recipe / "more.csv").write_text((tmp_path / "one.csv").read_text().splitlines()[1])
    assert run()[0] == ["fetch", "prepare"]
    monkeypatch.delenv("TABLE")
    assert run()[0] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--set lora.targets=[qproj]", "qproj"),
        ("--set freeze=[nothing]", "no weight matches"),
        ("--set filter.max.nothing=1", "nothing"),
        ("--set augment.noise=gone", "does not exist"),
        ("--train_config twice.yaml", "the key lora is on line 1 and again on line 3"),
        ("--data gone.csv --lang it --model base --method lora --tag b", "gone.csv does not exist"),
        ("--data twice.yaml --lang it --model base --method lora --tag b", "twice.yaml"),
        ("--model base.zip --set model_conf.dropuot=0", "no such key"),
        ("--tag b --split_seed 2 --stage 3", "Run with --stage 1"),
    ],
)
def test_a_refused_command_changes_nothing(finished, words, message):
    before = snapshot(finished)
    result = run_sh(finished, *words.split())
    assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr
    assert snapshot(finished) == before


@pytest.fixture(scope="module")
def finished(tmp_path_factory, small_ctc):
    workdir = tmp_path_factory.mktemp("finished")
    base = shutil.copytree(small_ctc("wav2vec2"), workdir / "base")
    shutil.make_archive(base, "zip", base)
    (workdir / "twice.yaml").write_text("lora:\n  rank: 64\nlora:\n  alpha: 8\n")
    options = {"lang": "it", "model": base, "method": "lora", "tag": "a"}
    data = write_corpus(workdir / "c.csv", SENTENCES[:20])
    run_stages(experiment(workdir, *QUICK, data=data, **options), *STAGES)
    return workdir


def test_going_back_to_earlier_settings_brings_their_results_back(trained):
    run_stages(trained, "export")
    first = snapshot(trained.folder / "model"), read_json(trained.folder / "results.json")
    assert again(trained, "max_steps=2") == ["train", "decode", "score"]
    assert again(trained, "max_steps=1") == [] == run_stages(trained, "export")
    assert (snapshot(trained.folder / "model"), read_json(trained.folder / "results.json")) == first
    assert again(trained, "max_steps=2") == []


def test_corrections_outlive_the_audio_store_and_a_grown_corpus(trained, capsys):
    changed, deleted = (u.id for u in trained.utterances("train")[:2])
    edit_text(trained.workdir / "data/train/text", {changed: "corretto", deleted: None})
    assert run_stages(experiment(trained.workdir, stage=2), *STAGES[1:]) == list(STAGES[1:])
    shutil.rmtree(trained.dump / "audio")
    assert again(trained) == ["prepare"]
    table = write_corpus(trained.workdir / "c.csv", SENTENCES[:40])
    table.write_text(table.read_text().replace(DEMO[changed]["text"], "altro"))
    capsys.readouterr()
    run_stages(trained, "prepare")
    assert (
        f"{changed}: the corpus now has 'altro'; your edit has 'corretto'"
        in capsys.readouterr().out
    )
    for folder in (trained.data, trained.workdir / "data"):
        texts = read_values(folder / "train/text")
        assert texts[changed] == "corretto" and deleted not in texts

    edit_text(
        trained.workdir / "data/train/text", {changed: "altro", deleted: DEMO[deleted]["text"]}
    )
    run_stages(trained, "prepare")
    assert read_json(trained.workdir / "data/corrections.json")["corrections"] == []
    edit_text(trained.workdir / "data/train/text", {"stranger": "x"})
    with pytest.raises(UserError, match="this set has no clip stranger"):
        run_stages(trained, "prepare")


def test_a_file_that_the_user_adds_to_data_is_set_aside_and_not_lost(tmp_path, corpus):
    prepare(tmp_path, data=corpus)
    (tmp_path / "data/train/feats.scp").write_text("mine")
    prepare(tmp_path, data=write_corpus(tmp_path / "b.csv", SENTENCES[20:30]), tag="b")
    assert [path.name for path in tmp_path.glob("data/previous/*/*")] == ["train"]
    assert (tmp_path / "data/previous/1/train/feats.scp").read_text() == "mine"


def test_list_shows_each_experiment_and_clean_takes_only_what_none_uses(trained):
    workdir = trained.workdir
    other = prepare(workdir, data=write_corpus(workdir / "b.csv", SENTENCES[40:50]), tag="b")
    again(trained, "max_steps=2")
    header, first, second = map(str.split, asrtune(workdir, "list").stdout.splitlines())
    assert header == ["tag", "model", "data", "state", "result", "size"]
    assert first[:5] == ["a", "base", "c.csv", "scored", "CER"] and first[-1] == "MB"
    assert second[:4] == ["b", "openai/whisper-tiny", "b.csv", "prepared"]

    assert "nothing to reclaim" in asrtune(workdir, "clean", "--yes").stdout
    (ark,) = read_json(other.data / "prepared.json")["arks"]
    shutil.rmtree(other.folder)
    assert ark in asrtune(workdir, "clean").stdout and (workdir / "dump/audio" / ark).exists()
    asrtune(workdir, "clean", "--yes")
    assert not (workdir / "dump/audio" / ark).exists() and any(
        trained.folder.glob("previous/*/model")
    )
    asrtune(workdir, "clean", "--yes", "--previous")
    assert not (trained.folder / "previous").exists() and again(trained) == []
    assert "no working folder" in asrtune(ROOT / "docs", "clean", "--yes").stderr
