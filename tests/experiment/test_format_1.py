"""A working folder that asrtune 0.1.0 (commit 36b0544) wrote, in format-1.tar.xz.

Its base model is the miniature wav2vec2 of ctc_models.py, and its corpus is 20 of the demo's clips.
That grew from 11, and then one line of data/train/text was corrected and one deleted. The
experiment `finished` ran all six stages. `interrupted` was stopped while it saved its sixth step.
"""

import subprocess
import tarfile

import pytest

from asrtune import api
from asrtune.corpus.kaldi import read_values
from asrtune.experiment.history import trained_on
from asrtune.models.source import ModelSource
from helpers import (
    ROOT,
    STAGES,
    asrtune,
    experiment,
    prepare,
    read_json,
    run_stages,
    snapshot,
    tables,
)


@pytest.fixture
def workdir(tmp_path):
    with tarfile.open(ROOT / "tests/format-1.tar.xz") as packed:
        packed.extractall(tmp_path / "packed", filter="data")
    subprocess.run(["cp", "-r", tmp_path / "packed/format-1", tmp_path / "w"], check=True)
    return tmp_path / "w"


def texts(folder):
    return {name: read_values(folder / name / "text") for name in ("train", "valid", "test")}


def test_its_finished_model_its_split_and_its_edits_are_kept(workdir):
    before, model = texts(workdir / "data"), snapshot(workdir / "exp/finished/model")
    assert "corretto a mano" in before["train"].values()
    chosen = experiment(workdir, tag="finished")
    assert "train" not in run_stages(chosen, *STAGES, "export")
    assert texts(workdir / "data") == texts(chosen.data) == before
    assert snapshot(chosen.folder / "model").items() > model.items()
    assert len(read_json(workdir / "data/corrections.json")["corrections"]) == 2
    assert read_json(chosen.folder / "experiment.json")["format"] == 2
    assert run_stages(experiment(workdir, tag="finished"), *STAGES, "export") == []


def test_its_split_holds_where_a_fresh_one_would_differ(workdir, tmp_path):
    before, data = texts(workdir / "data"), workdir / "corpus/metadata.csv"
    assert tables(prepare(tmp_path / "fresh", data=data), "text")["test", "text"] != before["test"]
    assert texts(prepare(workdir, data=data, tag="new").data) == before


def test_its_interrupted_run_resumes_after_another_corpus_has_been_prepared(workdir, corpus):
    prepare(workdir, data=corpus)
    chosen = experiment(workdir, tag="interrupted", stage=3)
    assert run_stages(chosen, *STAGES[1:3]) == ["train"]
    summary = read_json(chosen.folder / "train.json")
    assert (summary["resumed_from_step"], summary["steps"]) == (4, 8)


def test_its_model_and_exports_are_read_and_its_history_is_known(workdir):
    folder = workdir / "exp/finished"
    key, text = next(iter(read_values(folder / "decode/tuned/test/text").items()))
    for model in (folder, folder / "export/hub", folder / "export/lora"):
        assert (
            api.load(model, device="cpu")(workdir / f"corpus/{key}.opus", times=False).text == text
        )
    heard = set(read_values(workdir / "data/train/utt2digest").values())
    assert trained_on(ModelSource.resolve(str(folder / "model"))) == heard
    listed = asrtune(workdir, "list").stdout
    assert "exported" in listed and "stopped at step 4" in listed
    assert "nothing to reclaim" in asrtune(workdir, "clean", "--yes").stdout
