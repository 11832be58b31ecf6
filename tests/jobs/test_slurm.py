"""A real Slurm, with two nodes on loopback."""

import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from helpers import ROOT, call, copy_recipe, read_json, wait_for

LAUNCH = [sys.executable, "-m", "asrtune.jobs", "--backend", "slurm"]


@pytest.fixture(scope="module")
def cluster():
    """Never the machine's own Slurm, if it has one."""
    if started := os.environ.get("ASRTUNE_TEST_CLUSTER"):
        yield Path(started)
        return
    if os.geteuid() or not shutil.which("slurmctld", path="/usr/sbin"):
        reason = "needs root, and Debian's packages slurm-wlm and munge"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with TemporaryDirectory() as folder:
        try:
            subprocess.run([ROOT / "tests/slurm.sh", "start", folder], check=True)
            yield Path(folder)
        finally:
            subprocess.run([ROOT / "tests/slurm.sh", "stop", folder], check=True)


@pytest.fixture(autouse=True)
def _use_it(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(cluster / "slurm.conf"))


def queued():
    return call(ROOT, "squeue", "--noheader", "--format=%A").stdout.split()


def start(cwd, *command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell has what it starts in the background ignore Ctrl-C, and children would inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(list(map(str, command)), cwd=cwd, preexec_fn=heed, **pipes)  # noqa: PLW1509


def test_a_failure_in_an_array_shows_its_log(tmp_path):
    script = "echo reason JOB; [ JOB != 2 ]"
    result = call(tmp_path, *LAUNCH, "JOB=1:3", "a b/x.JOB.log", "bash", "-c", script)
    assert (
        result.returncode == 1 and "1 / 3 failed" in result.stderr and "reason 2" in result.stderr
    )


def test_a_refusal_gives_the_scheduler_s_words(tmp_path):
    result = call(tmp_path, *LAUNCH, "-p", "nowhere", "x.log", "true")
    assert "slurm.conf" in result.stderr and "nvalid partition" in result.stderr


def test_a_job_that_is_cancelled_before_it_starts_has_failed(tmp_path):
    launcher = start(tmp_path, *LAUNCH, "--done-wait", 0, "-b", "now+1hour", "x.log", "true")
    wait_for(queued)
    call(tmp_path, "scancel", *queued())
    assert "cancelled or killed" in launcher.communicate()[0] and launcher.returncode == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_end_of_the_launcher_cancels_its_jobs(tmp_path, how):
    launcher = start(tmp_path, *LAUNCH, "JOB=1:2", "x.JOB.log", "touch", "ran.JOB;", "sleep", 900)
    wait_for((tmp_path / "ran.2").exists)
    launcher.send_signal(how)
    launcher.communicate()
    wait_for(lambda: not queued())


def test_all_stages_run_with_training_on_two_nodes_and_outlive_a_time_limit(tmp_path, corpus, mini):
    options = ["--data", corpus, "--lang", "it", "--model", mini, "--tag", "t", "--nj", 2]
    options += ["--num_nodes", 2, "--ngpu", 0]
    clone = copy_recipe(tmp_path / "my JOB's $dir")
    commands = re.sub(r"--num-threads \d", "--num-threads 1", (clone / "cmd.sh").read_text())
    (clone / "cmd.sh").write_text(commands.replace(":=local", ":=slurm"))
    for setting in (
        "max_steps=8",
        "validate_every_steps=4",
        "batch_seconds=8",
        "decode.checks=no",
    ):
        options += ["--set", setting]
    options += ["--export", "hub"]
    run, folder = (
        start(tmp_path, "env", f"VIRTUAL_ENV={sys.prefix}", clone / "run.sh", *options),
        tmp_path / "exp/t",
    )
    wait_for(lambda: any(folder.glob("checkpoints/step-*")) or run.poll() is not None)
    nodes = call(tmp_path, "squeue", "--steps", "--noheader", "--format=%N").stdout
    call(tmp_path, "scancel", "--batch", "--signal=USR1", *queued())
    output = run.communicate()[0]
    assert run.returncode == 0, output
    assert "node[1-2]" in nodes and "on 2 ranks" in output and "asked to stop" in output
    summary = read_json(folder / "train.json")
    assert summary["steps"] == 8 and summary["resumed_from_step"] >= 4
    assert read_json(folder / "results.json")["sets"]["test"]["tuned"]["missing"] == []
    assert (folder / "log/decode.2.log").exists() and (folder / "export/hub").exists()
