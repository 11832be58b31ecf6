"""The wheel, installed away from the clone; `asrtune new` and `asrtune doctor`."""

import os
import re
import shutil
import sys
import sysconfig
import venv
import zipfile

import pytest
from transformers import pipeline

from asrtune.corpus.kaldi import read_values
from asrtune.errors import UserError
from asrtune.experiment.options import configure
from helpers import (
    ROOT,
    SENTENCES,
    TINY,
    asrtune,
    audio_path,
    call,
    read_json,
    run_stages,
    speech,
    write_corpus,
)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    built = call(ROOT, sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder)
    assert built.returncode == 0, built.stderr
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel):
    """The folder of its commands. It borrows this environment's libraries, but not its asrtune."""
    folder = wheel.parent / "env"
    venv.create(folder, symlinks=True)
    install = [
        "-m",
        "pip",
        "--python",
        folder / "bin/python3",
        "install",
        "--no-deps",
        "--no-index",
    ]
    assert call(folder, sys.executable, *install, wheel, PYTHONPATH="").returncode == 0
    site = next(folder.glob("lib/*/site-packages"))
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


def offline(cwd, *command):
    path = os.pathsep.join(p for p in os.get_exec_path() if not p.startswith(sys.prefix))
    result = call(cwd, *command, PATH=path, PYTHONPATH="", VIRTUAL_ENV="", HF_HUB_OFFLINE="1")
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_wheel_has_the_recipe_and_no_results(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    for name in (
        "share/local/evaluate.sh",
        "share/conf/slurm.conf",
        "jobs/task.sh",
        "report/tuned.html",
    ):
        assert f"asrtune/{name}" in names
    assert not [name for name in names if {"exp", "dump", "data"} & set(name.split("/"))]


def test_the_demo_runs_in_a_folder_of_its_own(installed, tiny, tmp_path):
    caps = ["--max_train_clips", 8, "--max_eval_clips", 2]
    offline(tmp_path, installed / "asrtune", "run", "--stop_stage", 1, *caps)
    assert [path.name for path in tmp_path.iterdir()] == ["asrtune_demo"]
    assert (tmp_path / "asrtune_demo/data/test/text").exists()


def test_the_tutorials_commands_run_offline_in_an_awkward_path(installed, tmp_path, tiny):
    """Its first block installs the package, as the fixture has. Six clips stand for the corpus."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    corpus, folder = tmp_path / "egs/demo/corpus", tmp_path / "my JOB's $dir"
    (corpus / "audio").mkdir(parents=True)
    folder.mkdir()
    write_corpus(corpus / "metadata.csv", SENTENCES[:6], ["train"] * 4 + ["valid", "test"])
    shutil.copy(audio_path("conf-usermenu-162"), corpus / "audio")
    script = "\n".join(["PATH=$1:$PATH clone=$2", *blocks[1:]])
    output = offline(folder, "bash", "-ec", script, "tutorial", installed, tmp_path)
    assert "Stage 6" in output and "-->" in output
    assert "conferenza" in (folder / "italian/talk.srt").read_text()
    result = folder / "italian/exp/whisper-tiny_lora_it"
    assert (result / "export/ctranslate2/model.bin").exists()
    stock = pipeline("automatic-speech-recognition", model=str(result / "model"))
    (scored,) = read_values(result / "decode/tuned/test/text").values()
    assert stock(speech(SENTENCES[5]))["text"].strip() == scored  # each with its default beam
    assert str(installed.parent) in offline(folder, installed / "asrtune", "doctor")


def test_a_new_recipe_can_be_moved_and_has_its_own_cmd_and_conf(installed, tmp_path, corpus, mini):
    options = ["--lang", "ITA", "--model", mini, "--data", corpus.name]
    offline(tmp_path, installed / "asrtune", "new", "first", *options)
    recipe = shutil.move(tmp_path / "first", tmp_path / "my JOB's $dir")
    assert not [path for path in recipe.rglob("*") if path.is_symlink()]
    with open(recipe / "cmd.sh", "a") as script:
        script.write('cuda_cmd+=" --num-threads 1"; echo own cmd.sh\n')
    (recipe / "conf/train.yaml").write_text("max_steps: 2\n")
    assert "own cmd.sh" in offline("/", recipe / "run.sh", "--tag", "t", "--stop_stage", 3)
    assert read_json(recipe / "exp/t/train.json")["steps"] == 2


def test_a_recipe_follows_edits_to_its_defaults(tmp_path, corpus, mini):
    assert asrtune(tmp_path, "new", "r", "--lang", "no", "--model", TINY).returncode == 0
    assert "exists already" in asrtune(tmp_path, "new", "r", "--lang", "it").stderr
    recipe, defaults = tmp_path / "r", tmp_path / "r/conf/recipe.yaml"

    def chosen(*pairs):
        return configure(ROOT, [f"recipe={recipe}", f"workdir={recipe}", *pairs])

    with pytest.raises(UserError, match="exited 1"):
        run_stages(chosen(), "fetch")
    run_stages(chosen(f"data={corpus}", "lang=it"), "prepare")
    assert (chosen().lang, chosen().source.name) == ("it", TINY)
    defaults.write_text(defaults.read_text().replace(TINY, str(mini)) + "method: full\n")
    assert (chosen().lang, chosen().source.folder, chosen().method) == ("it", mini, "full")
    assert chosen("method=lora").method == "lora"
    defaults.write_text(defaults.read_text() + "data: other.csv\ntest_data:\n")
    assert chosen().options.data[0].location == str(recipe / "other.csv")
    assert not chosen().options.test_data


def test_doctor_fails_for_a_queue_that_is_not_here(tmp_path):
    (tmp_path / "cmd.sh").write_text("cmd_backend=pbs\n")
    result = asrtune(tmp_path, "doctor")
    assert "pbs, as" in result.stdout
    assert result.returncode == (not shutil.which("qstat")) == ("FAULT" in result.stdout)
