"""The GPU path. Each test that needs a device runs in a process of its own.

That process has a real GPU where there is one, and otherwise the pretend one of tests/gpu/pretend.
"""

import os
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch

import forms
from asrtune.decoding import gpu
from asrtune.errors import UserError
from asrtune.jobs.resources import visible_gpus
from helpers import PRETEND_GPU, ROOT, SENTENCES, TINY, asrtune, audio_path, call, read_json, run_sh

DEVICE = {"HF_HUB_OFFLINE": "1"} if visible_gpus() else PRETEND_GPU
pytestmark = pytest.mark.usefixtures("small_files")


@pytest.fixture(scope="module")
def small_files(small_ctc, mini):
    """Fetches what the processes need, since they run with no network."""
    small_ctc("wav2vec2"), small_ctc("granite")


@pytest.mark.parametrize(
    ("name", "device"), [("cuda", DEVICE), ("counts", PRETEND_GPU)], ids=["cuda", "counts"]
)
def test_on_a_device(name, device, tmp_path):
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
    result = call(
        ROOT, sys.executable, "-m", "pytest", *options, f"tests/gpu/test_{name}.py", **device
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_run_sh_takes_whisper_tiny_through_every_stage_offline(tmp_path, corpus, tiny):
    options = ["--data", corpus, "--lang", "it", "--model", TINY, "--tag", "t", "--ngpu", 1]
    settings = [
        "max_steps=2",
        "batch_seconds=4",
        "micro_batch_seconds=30",
        "workers=0",
        "checks=no",
        "beam_size=1",
    ]
    options += ["--export", "hub", "--export_clips", 1, *(f"--set={text}" for text in settings)]
    result = run_sh(tmp_path, *options, **DEVICE)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "on cuda in" in result.stdout and (tmp_path / "exp/t/export/hub/config.json").exists()
    assert read_json(tmp_path / "exp/t/results.json")["sets"]["test"]["tuned"]["cer"] < 30


def test_a_card_with_no_kernels_is_named_by_doctor_and_before_stage_1(tmp_path, corpus, mini):
    v100 = PRETEND_GPU | {"PRETEND_CAPABILITY": "7.0"}
    doctor = call(tmp_path, f"{sys.prefix}/bin/asrtune", "doctor", **v100)
    recipe = run_sh(tmp_path, "--data", corpus, "--lang", "it", "--model", mini, **v100)
    assert doctor.returncode == recipe.returncode == 1
    for said in (doctor.stdout, recipe.stderr):
        assert "no kernels for the pretend GPU, whose compute capability is 7.0" in said
        assert "--torch-backend cu126" in said and "Traceback" not in said
    assert "Stage 1" not in recipe.stdout


def test_a_broken_driver_never_sends_the_work_to_the_cpu_in_silence(
    tmp_path, corpus, small_ctc, monkeypatch
):
    script = "#!/bin/bash\necho Driver/library version mismatch; exit 18\n"
    forms.write(tmp_path / "bin/nvidia-smi", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    options = ["--lang", "it", "--model", small_ctc("wav2vec2")]
    recipe = run_sh(tmp_path, "--data", corpus, *options, "--method=full", "--stop_stage=1")
    command = asrtune(tmp_path, "transcribe", *options, audio_path(SENTENCES[0]))
    assert recipe.returncode == command.returncode == 0
    for said in (recipe.stdout, command.stderr):
        assert "on the CPU, since nvidia-smi fails" in said and "version mismatch" in said


@pytest.mark.parametrize(
    ("capability", "built", "remedy"),
    [
        ((8, 9), ["sm_75", "sm_86", "sm_90"], None),
        ((12, 0), ["sm_90a", "compute_90"], None),
        ((6, 0), ["sm_75", "sm_90"], "--torch-backend cu126"),
        ((12, 0), ["sm_50", "sm_90"], "--torch-backend cu130"),
        ((3, 7), ["sm_75"], "No current torch has"),
    ],
)
def test_a_card_is_compared_with_the_code_that_torch_has(monkeypatch, capability, built, remedy):
    card = SimpleNamespace(name="card", major=capability[0], minor=capability[1])
    answers = {"is_available": True, "device_count": 1, "get_arch_list": built}
    for name, answer in (answers | {"get_device_properties": card}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    with pytest.raises(UserError, match="torch finds 1 GPUs"):
        gpu.require_gpus(2)
    if remedy:
        with pytest.raises(UserError, match=remedy):
            gpu.require_gpus()
    else:
        assert gpu.require_gpus() is None


@pytest.mark.parametrize(
    ("driver", "remedy"),
    [(12040, r"(?s)supports CUDA 12\.4.*--torch-backend cu126"), (11080, "no current torch")],
)
def test_a_driver_that_is_too_old_is_named_with_its_remedy(monkeypatch, driver, remedy):
    def is_available():
        said = f"The NVIDIA driver on your system is too old (found version {driver})."
        warnings.warn(f"CUDA initialization: {said}", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    with pytest.raises(UserError, match=remedy):
        gpu.require_gpus()
