import subprocess
import sys

import psutil
import pytest

from helpers import call, wait_for

LAUNCH = [sys.executable, "-m", "asrtune.jobs"]


def launch(cwd, *words, **environment):
    return call(cwd, *LAUNCH, *words, **environment)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_kaldis_contract(tmp_path):
    command = ["echo", "it's  JOB", "|", "tr", "i", "I", ">", "out.JOB"]
    assert launch(tmp_path, "--mem", "1G", "JOB=2:3", "a b/x.JOB.log", *command).returncode == 0
    assert [(tmp_path / f"out.{n}").read_text() for n in (2, 3)] == ["It's  2\n", "It's  3\n"]
    log = (tmp_path / "a b/x.2.log").read_text().splitlines()
    assert log[0].startswith("# echo") and log[-1].startswith("# Ended (code 0)")


def test_all_jobs_finish_and_a_failure_shows_its_log(tmp_path):
    script = "touch ran.JOB; echo 'note: hello JOB'; echo reason JOB; [ JOB != 2 ]"
    result = launch(tmp_path, "--max-jobs-run", "1", "JOB=1:3", "JOB.log", "bash", "-c", script)
    assert (result.returncode, len(list(tmp_path.glob("ran.*")))) == (1, 3)
    assert (
        "1 / 3 failed" in result.stderr and "2.log" in result.stderr and "reason 2" in result.stderr
    )
    assert result.stdout.split() == ["hello", "1", "hello", "2", "hello", "3"]


def test_jobs_get_their_own_gpus_and_threads(tmp_path):
    show = ["echo", "$CUDA_VISIBLE_DEVICES/$OMP_NUM_THREADS", ">", "out.JOB"]
    options = ["--gpu", "1", "--num-threads", "3"]
    launch(tmp_path, *options, "JOB=1:2", "JOB.log", *show, CUDA_VISIBLE_DEVICES="4,6")
    assert [(tmp_path / f"out.{n}").read_text() for n in (1, 2)] == ["4/3\n", "6/3\n"]


def test_jobs_cannot_share_a_log(tmp_path):
    assert "must contain JOB" in launch(tmp_path, "JOB=1:2", "one.log", "true").stderr


@pytest.mark.parametrize("victim", ["caller", "launcher"])
def test_jobs_die_with_whatever_started_them(tmp_path, victim):
    job = ["x.log", "bash", "-c", "sleep 600 & echo $! > pid.new; mv pid.new pid; wait"]
    caller = subprocess.Popen(["bash", "-c", '"$@"; true', "-", *LAUNCH, *job], cwd=tmp_path)
    wait_for((tmp_path / "pid").exists)
    pid = int((tmp_path / "pid").read_text())
    assert not is_gone(pid)
    (caller if victim == "caller" else psutil.Process(caller.pid).children()[0]).kill()
    caller.wait()
    wait_for(lambda: is_gone(pid))
