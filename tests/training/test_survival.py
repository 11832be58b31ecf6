"""Signals, damaged checkpoints, a full disk, and jobs that outlive their run."""

import errno
import fcntl
import os
import signal

import pytest
import torch
from safetensors.torch import load_file

from asrtune.errors import UserError
from asrtune.experiment import lock
from asrtune.jobs.queue import AGAIN
from asrtune.training import checkpoints
from asrtune.training.signals import SIGNALS
from asrtune.training.updater import Updater
from asrtune.training.validation import Validator
from helpers import SENTENCES, STAGES, experiment, read_json, run_stages, write_corpus

SETTINGS = ("max_steps=6", "validate_every_steps=2", "batch_seconds=6", "lr=1e-2", "keep_best=1")


@pytest.fixture(scope="module")
def make(tmp_path_factory, mini):
    folder = tmp_path_factory.mktemp("survival")
    corpus = write_corpus(folder / "c.csv", SENTENCES[:8], ["train"] * 6 + ["valid", "test"])
    options = {"data": corpus, "lang": "it", "model": mini}
    return lambda tag, *more: experiment(folder, *SETTINGS, *more, tag=tag, **options)


@pytest.fixture(scope="module")
def unbroken(make):
    return finished(make("unbroken"))


@pytest.fixture(autouse=True)
def _own_handlers():
    before = {number: signal.getsignal(number) for number in SIGNALS}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def finished(chosen):
    run_stages(chosen, *STAGES[:3])
    summary = read_json(chosen.folder / "train.json")
    return load_file(chosen.folder / "model/model.safetensors"), summary


def interrupted(chosen, owner, name, count, event, expected):
    """`event` happens at the start of that call of a function."""
    original, calls = getattr(owner, name), []

    def hooked(*arguments):
        calls.append(None)
        if len(calls) == count:
            event()
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(expected) as caught:
        patch.setattr(owner, name, hooked)
        finished(chosen)
    return caught.value


def assert_resumes(chosen, unbroken, step):
    weights, summary = finished(chosen)
    torch.testing.assert_close(weights, unbroken[0], atol=0, rtol=0)
    assert summary["resumed_from_step"] == step
    assert summary["validations"] == unbroken[1]["validations"]


@pytest.mark.parametrize(
    ("owner", "name", "count", "number", "code", "step"),
    [
        (Updater, "step", 3, signal.SIGTERM, 143, 3),
        (Updater, "step", 6, signal.SIGUSR1, AGAIN, 6),
        (Validator, "run", 2, signal.SIGUSR1, AGAIN, 4),
        (Updater, "__init__", 1, signal.SIGUSR1, 138, 0),
    ],
    ids=["in a step", "in the last step", "in validation", "before any step"],
)
def test_a_signal_saves_and_exits(make, unbroken, owner, name, count, number, code, step):
    chosen = make(f"signal{step}", f"workers={int(step == 3)}")
    stopped = interrupted(
        chosen, owner, name, count, lambda: signal.raise_signal(number), SystemExit
    )
    assert stopped.code == code
    assert_resumes(chosen, unbroken, step)


@pytest.mark.parametrize("name", ["optimizer.pt", "weights.safetensors", "state.json"])
def test_a_truncated_checkpoint_is_set_aside_for_the_one_before(make, unbroken, capsys, name):
    chosen = make(name)
    interrupted(chosen, Updater, "step", 6, lambda: 1 / 0, ZeroDivisionError)
    os.truncate(chosen.folder / "checkpoints/step-0000004" / name, 40)
    assert_resumes(chosen, unbroken, 2)
    assert "damaged, so the run goes back to step 2" in capsys.readouterr().out
    assert (chosen.folder / "checkpoints/previous/1/step-0000004" / name).exists()


def test_a_full_disk_costs_only_the_checkpoint_being_written(make, unbroken):
    def fill():
        raise OSError(errno.ENOSPC, "No space left on device")

    chosen = make("full")
    interrupted(chosen, checkpoints.torch, "save", 2, fill, OSError)
    assert [path.name for path in (chosen.folder / "checkpoints").iterdir()] == ["step-0000002"]
    assert_resumes(chosen, unbroken, 2)


def test_a_run_waits_for_old_jobs_and_shuts_out_those_that_start_late(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_WAIT_SECONDS", 0.3)
    with open(tmp_path / ".lock", "ab") as first, open(tmp_path / ".lock", "ab") as second:
        monkeypatch.setenv(lock.RUN_VARIABLE, lock.take_over(first.fileno(), tmp_path))
        with lock.working_on(tmp_path), lock.working_on(tmp_path):
            fcntl.flock(first, fcntl.LOCK_UN)
            with pytest.raises(UserError, match="Jobs of an earlier run"):
                lock.take_over(second.fileno(), tmp_path)
        lock.take_over(second.fileno(), tmp_path)
    with pytest.raises(UserError, match="A later run"), lock.working_on(tmp_path):
        pass
