"""run.sh as a user calls it."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
from pysubs2 import SSAFile
from transformers import pipeline

from asrtune import api
from asrtune.corpus.datadir import read_datadir
from asrtune.corpus.kaldi import read_values, write_values
from asrtune.experiment.definition import Options
from asrtune.scoring.checks import median_boundary_error
from asrtune.scoring.error_rate import score
from helpers import (
    DEMO,
    ROOT,
    SENTENCES,
    TINY,
    asrtune,
    copy_recipe,
    read_json,
    run_sh,
    sclite,
    wait_for,
    write_corpus,
    write_recording,
)

TAG = "whisper-tiny_lora_it"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A copy in an awkward path, which uses the active environment."""
    return copy_recipe(tmp_path_factory.mktemp("clone") / "my JOB's $dir")


@pytest.fixture(scope="module")
def finished(clone):
    """The demo's shorter clips, prepared by one command and trained by another."""
    names = [name for name, row in DEMO.items() if 8 < len(row["text"]) < 60]
    write_corpus(clone / "my data.csv", names, [DEMO[name]["split"] for name in names])
    options = ["--data", "my data.csv", "--lang=ita", "--model", TINY, "--set", "epochs=3"]
    options += ["--set", "beam_size=1"]
    for command in ([*options, "--stop-stage", 2], ["--stage", 3, "--stop_stage", 5]):
        result = run_sh(clone, *command, root=clone, VIRTUAL_ENV=sys.prefix, LC_ALL="C")
        assert result.returncode == 0, result.stderr
    return result.stdout, clone / "exp" / TAG


def test_fine_tuning_improves_on_the_base_model(finished, clone):
    output, folder = finished
    results = read_json(folder / "results.json")
    scores = results["sets"]["test"]
    assert scores["tuned"]["wer"] < 0.75 * scores["base"]["wer"]
    assert scores["gain"]["verdict"] == "better"
    assert len(results["model"]["revision"]) == 40
    assert read_json(folder / "train.json").items() >= {"epochs_run": 3, "improved": True}.items()
    assert f"|{scores['tuned']['wer']:.1f}|" in (folder / "RESULTS.md").read_text()
    for said in (f"Experiment {TAG}", "Expected time", "Disk space", "The tuned model is better"):
        assert said in output
    assert not (clone / ".venv").exists()


def test_the_tuned_model_is_silent_on_noise_and_still_times_long_recordings(finished):
    output, folder = finished
    checks = read_json(folder / "results.json")["checks"]
    assert checks["invented"]["tuned"] < checks["invented"]["base"] / 2
    assert checks["long_form"]["tuned"] < checks["long_form"]["base"]
    assert checks["boundary_error"]["tuned"] < 1
    for check in checks.values():
        assert check["title"] in output and check["title"] in (folder / "RESULTS.md").read_text()
    recognise = pipeline("automatic-speech-recognition", model=str(folder / "model"))
    assert recognise(np.zeros(80000, np.float32), generate_kwargs={"num_beams": 1})["text"] == ""


def test_the_stock_pipeline_gives_the_text_that_was_scored(finished, clone):
    folder, clips = finished[1], read_datadir(clone / "data/test")[:8]
    recognise = pipeline("automatic-speech-recognition", model=str(folder / "model"))
    outputs = recognise([u.load() for u in clips], generate_kwargs={"num_beams": 1})
    scored = read_values(folder / "decode/tuned/test/text")
    assert [output["text"].strip() for output in outputs] == [scored[u.id] for u in clips]


def test_transcribe_gives_the_short_window_text_and_timed_subtitles(finished, clone, tmp_path):
    clips = read_datadir(clone / "data/test")
    loaded = api.load(finished[1], window="short", beam_size=1)
    found = loaded.transcribe((u.load() for u in clips), times=False)
    scored = read_values(finished[1] / "decode/tuned_short/test/text")
    assert [result.text for result in found] == list(scored.values())

    names = [name for name in SENTENCES if name in scored]
    cues = write_recording(tmp_path / "talk", [part for name in names for part in (1.5, name)])[1]
    options = ["--format", "srt", "--window", "short", "--beam_size", 1]
    printed = asrtune(clone, "transcribe", tmp_path / "talk.flac", *options).stdout
    written = [(c.plaintext, c.start / 1000, c.end / 1000) for c in SSAFile.from_string(printed)]
    assert median_boundary_error({"": cues}, {"": written}, "it") < 0.3
    said, heard = ({"": " ".join(cue[0] for cue in side)} for side in (cues, written))
    clip_by_clip = {"": " ".join(scored[name] for name in names)}
    one_by_one = score(said, clip_by_clip, "it").error_rate
    assert score(said, heard, "it").error_rate < min(one_by_one + 6, 25)


def test_beeps_give_no_words(finished):
    times = np.arange(8000, dtype=np.float32) / 16000
    beeps = [np.tile(np.pad(0.3 * np.sin(2 * np.pi * hz * times), 4000), 3) for hz in (440, 1000)]
    assert [result.text for result in api.load(finished[1]).transcribe(beeps)] == ["", ""]


def test_the_score_command_gives_the_objects_of_results_json(finished, clone):
    files = clone / "data/test/text", finished[1] / "decode/tuned/test/text"
    printed = json.loads(asrtune(clone, "score", *files, "--lang", "it", "--json").stdout)
    assert printed == read_json(finished[1] / "results.json")["sets"]["test"]["tuned"]


def test_errors_on_real_decodes_agree_with_sclite(finished):
    for system in ("base", "tuned"):
        ours = read_json(finished[1] / "results.json")["sets"]["test"][system]
        words, errors = sclite(finished[1] / "score" / system / "test")
        assert words == ours["words"]
        assert (
            0.995 * errors
            <= ours["substitutions"] + ours["deletions"] + ours["insertions"]
            <= errors
        )


def test_two_experiments_are_compared_on_the_clips_that_they_share(finished, clone, tmp_path):
    """The other one has the base model's transcripts, other ids, and one clip fewer."""
    other = shutil.copytree(
        finished[1], tmp_path / "other", ignore=shutil.ignore_patterns("model", "checkpoints")
    )
    shutil.copy(other / "decode/base/test/text", other / "decode/tuned/test/text")
    for table in [other / "decode/tuned/test/text", *other.glob("score/reference/test/*")]:
        prefix = "x" * (table.name == "utt2spk")  # where a clip stands for its unknown speaker
        write_values(table, {f"x{key}": prefix + v for key, v in read_values(table).items()})
    scores = read_json(finished[1] / "results.json")["sets"]["test"]
    compared = json.loads(asrtune(clone, "compare", other, TAG, "--json").stdout)["sets"]["test"]
    assert compared["gain"] == scores["gain"]

    text = other / "score/reference/test/text"
    write_values(text, dict(list(read_values(text).items())[1:]))
    result = asrtune(clone, "compare", TAG, other)
    assert f"{other} is WORSE" in result.stdout and "1 test clips are in only one" in result.stderr
    write_values(text, dict.fromkeys(read_values(text), "other words"))
    assert "no test clip in common" in asrtune(clone, "compare", TAG, other).stderr


def test_a_rerun_does_nothing_and_needs_no_network(finished, clone):
    logs = {path: path.stat().st_mtime_ns for path in finished[1].glob("log/*.log")}
    result = run_sh(
        clone, "--stop_stage", 5, root=clone, VIRTUAL_ENV=sys.prefix, HF_HUB_OFFLINE="1"
    )
    assert result.stdout.count("Up to date") == 4 and "The tuned model is better" in result.stdout
    assert {path: path.stat().st_mtime_ns for path in logs} == logs


def test_stage_ranges_work_on_the_demo_and_leave_the_current_folder_clean(clone, tmp_path):
    for options in (["--stop_stage", 1], ["--stage", 2, "--stop_stage", 2]):
        assert run_sh(tmp_path, *options, root=clone, VIRTUAL_ENV=sys.prefix).returncode == 0
    assert len(read_values(clone / "egs/demo/data/test/text")) == 104
    assert read_json(clone / "egs/demo/exp" / TAG / "stats/stats.json")["clips"] == 407
    assert not list(tmp_path.iterdir())


def test_a_killed_run_frees_its_lock_and_the_same_command_resumes(tmp_path, corpus, mini):
    options = ["--data", corpus, "--lang", "it", "--model", mini, "--tag", "t", "--stop_stage", "3"]
    options += ["--set", "max_steps=12", "--set", "validate_every_steps=2", "--set", "patience=0"]
    first = subprocess.Popen([ROOT / "run.sh", *options], cwd=tmp_path)
    wait_for(lambda: any(tmp_path.glob("exp/t/checkpoints/step-*")))
    family = psutil.Process(first.pid).children(recursive=True)
    job = next(p for p in family if p.cmdline()[3:5] == ["asrtune.stages", "work"])
    job.suspend()
    assert "Another run is using" in run_sh(tmp_path, *options).stderr
    first.kill()
    first.wait()
    job.resume()
    wait_for(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family))

    assert run_sh(tmp_path, *options).returncode == 0
    summary = read_json(tmp_path / "exp/t/train.json")
    assert summary["steps"] == 12 and summary["resumed_from_step"] >= 2


def test_more_ranks_than_gpus_are_refused(tmp_path, corpus, mini):
    options = ["--data", corpus, "--lang", "it", "--model", mini, "--ngpu", 64]
    result = run_sh(tmp_path, *options)
    assert re.search(r"torch .*finds (no|\d+) GPU", result.stderr) and result.returncode == 1
    assert "Traceback" not in result.stderr


def test_help_needs_no_set_up_and_names_every_option_of_an_experiment(clone):
    result = run_sh(clone, "--help", root=clone, VIRTUAL_ENV="", CONDA_PREFIX="")
    assert all(
        f"  --{name} " in result.stdout
        for name in Options.model_fields.keys() - {"cwd", "fetched", "recipe_defaults"}
    )
    assert not (clone / ".venv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--epochs", "3"], "no option --epochs"),
        (["--lang"], "--lang needs a value"),
        (["--stage", "a[$(touch x)]"], "needs a stage's number"),
        (["--stage", "4", "--stop_stage", "2"], "after the last stage"),
        (["my.csv"], "not an option"),
        (["--cmd_backend", "cloud"], "no backend 'cloud'"),
        (["--lang", "sv"], "--data"),
        (["--data", "gone.csv", "--lang", "it", "--model", TINY], "gone.csv does not exist"),
        (
            ["--data", "x.csv", "--lang", "it", "--model", TINY, "--stage", "3"],
            "Run with --stage 1",
        ),
    ],
)
def test_a_mistake_gets_a_few_lines_and_no_traceback(tmp_path, options, message):
    result = run_sh(tmp_path, *options)
    assert result.returncode == 1 and message in result.stderr
    assert len(result.stderr.splitlines()) <= 3


def test_a_broken_install_is_noticed_before_stage_1(tmp_path):
    (tmp_path / "av.py").write_text("raise ImportError('libavcodec is missing')")
    result = run_sh(tmp_path, "--workdir", ".", PYTHONPATH=str(tmp_path))
    assert result.returncode == 1 and "is broken: ImportError: libavcodec" in result.stderr
    assert not (tmp_path / "exp").exists()
