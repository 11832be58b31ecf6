"""`asrtune evaluate`."""

import json
import re
import shlex
import shutil

import pytest

from asrtune import api
from asrtune.corpus.kaldi import read_values
from asrtune.errors import UserError
from asrtune.experiment import candidates
from asrtune.models.whisper.family import Whisper
from helpers import (
    ROOT,
    SENTENCES,
    STAGES,
    TINY,
    asrtune,
    evaluated,
    experiment,
    read_json,
    run_stages,
    write_corpus,
)

NAMES, SPLITS = SENTENCES[:16], ["train"] * 4 + ["valid"] * 2 + ["test"] * 10


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    table = write_corpus(folder / "my clips.csv", NAMES, SPLITS)
    options = {"data": table, "lang": "it", "model": TINY, "tag": "t"}
    chosen = experiment(folder, "max_steps=1", "checks=no", **options)
    run_stages(chosen, *STAGES)
    return chosen


def test_it_gives_stage_5s_figures_and_ends_with_the_line_to_train_the_best(trained, mini):
    words = ["evaluate", "--data", "my clips.csv", "--lang", "ita"]
    words += ["--model", mini, "--model", TINY, "--model", "t"]
    before = read_values(trained.data / "train/text")
    result = asrtune(trained.workdir, *words, "--json")
    assert result.returncode == 0, result.stderr
    models = json.loads(result.stdout)["models"]
    scores = read_json(trained.folder / "results.json")["sets"]["test"]
    assert [row["name"] for row in models] == [str(mini), TINY, str(trained.folder / "model")]
    for row, system in zip(models[1:], ("base", "tuned"), strict=True):
        assert row.items() >= (scores[system] | {"seen_clips": 0}).items() and row["seconds"] > 0
    assert (models[0]["rank"], models[0]["gain_of_best"]["verdict"]) == (3, "better")
    logs = "".join(log.read_text() for log in trained.workdir.glob("exp/evaluate_it/log/ev*.log"))
    assert re.findall(r"progress: 0 10 (.*)", logs) == [mini.name]  # stage 4 has done the others

    again = asrtune(trained.workdir, *words)
    *_, title, command = again.stdout.splitlines()
    best = min(models, key=lambda row: row["rank"])
    assert title == f"To fine-tune {best['label']}:" and f"Against {mini.name}: " in again.stdout
    options = ["--data", "my clips.csv", "--lang", "ita", "--model", best["name"]]
    assert shlex.split(command) == [str(ROOT / "run.sh"), *options]
    assert read_values(trained.data / "train/text") == before
    assert experiment(trained.workdir).tag == "t"


def test_with_no_cache_it_gives_the_same_figures(trained, tmp_path):
    (row,) = evaluated(tmp_path, trained.folder, data=trained.workdir / "my clips.csv")["models"]
    assert (
        row.items() >= read_json(trained.folder / "results.json")["sets"]["test"]["tuned"].items()
    )


def test_clips_that_a_model_or_its_parent_was_trained_on_count_for_none(trained, tmp_path):
    table = write_corpus(tmp_path / "c.csv", SENTENCES[20:26], ["train"] * 4 + ["valid", "test"])
    child = experiment(
        tmp_path, "max_steps=1", data=table, lang="it", model=trained.folder / "model"
    )
    run_stages(child, *STAGES[:3])
    copy = shutil.copytree(child.folder / "model", tmp_path / "elsewhere")
    unsplit = write_corpus(tmp_path / "all.csv", [*NAMES[2:7], SENTENCES[20]])
    results = evaluated(tmp_path, TINY, trained.folder, copy, data=unsplit)
    assert [row["seen_clips"] for row in results["models"]] == [0, 2, 3]
    assert [row["utterances"] for row in results["models"]] == [3] * 3
    assert [row["history_known"] for row in results["models"]] == [False, True, True]
    with pytest.raises(UserError, match="trained on every clip"):
        evaluated(tmp_path, copy, data=write_corpus(tmp_path / "seen.csv", NAMES[:2]))


def test_every_family_is_a_model(tmp_path, small_ctc, small_owsm, tiny):
    table = write_corpus(tmp_path / "c.csv", NAMES[6:8])
    rows = evaluated(
        tmp_path, small_ctc("hubert"), small_owsm("ctc"), TINY, data=table, beam_size=2
    )
    assert [row["rank"] for row in rows["models"]] in ([2, 3, 1], [3, 2, 1])


def test_with_no_model_it_tries_those_that_it_can_get(tmp_path, tiny, monkeypatch, capsys):
    assert TINY in Whisper().suggestions("it", on_gpu=False)
    monkeypatch.setattr(Whisper, "suggestions", lambda *_: [str(tmp_path / "gone"), TINY])
    chosen = candidates.configure([f"workdir={tmp_path}", "lang=it", "data=c.csv"])
    assert [source.name for source in chosen.candidates] == [TINY]
    assert "gone could not be fetched" in capsys.readouterr().err


def test_the_api_runs_its_jobs_through_a_recipes_cmd(tmp_path, mini, clips):
    (tmp_path / "cmd.sh").write_text(
        f". {ROOT}/cmd.sh\ndecode_cmd=queue\n"
        f'queue() {{ echo "$*" >>{tmp_path}/asked; $launch "$@"; }}\n'
    )
    data = api.Dataset(clips[:3], {"speech": lambda c: c.audio, "text": lambda c: c.text})
    results = api.evaluate(
        data, "it", model=mini, workdir=tmp_path, recipe=tmp_path, max_eval_clips=2
    )
    assert results["models"][0]["utterances"] == 2
    assert "JOB=1:1 exp/evaluate_it/log/evaluate.JOB.log" in (tmp_path / "asked").read_text()
    with pytest.raises(UserError, match="holds the results of `asrtune evaluate`"):
        experiment(tmp_path, data="c.csv", lang="it", model=mini, tag="evaluate_it")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data gone.csv", "gone.csv does not exist"),
        ("--data c.csv --model ./gone", "is not a folder"),
        ("--data c.csv --tag t", "holds a training experiment"),
        ("--data c.csv --beam_size 0", "beam_size"),
    ],
)
def test_a_mistake_is_named(trained, options, message):
    result = asrtune(trained.workdir, "evaluate", "--lang", "it", "--model", TINY, *options.split())
    assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr
    assert not result.stdout
