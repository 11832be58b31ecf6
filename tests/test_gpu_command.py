"""benchmarks/gpu.py, rehearsed on the pretend device, and the kit for a host with no network."""

import sys

import pytest

import gpu
import gpu_kit
from helpers import ROOT, call


def rehearse(tmp_path, *options):
    options = ["--rehearse", "--out", tmp_path / "report.md", "--kit", tmp_path / "none", *options]
    result = call(tmp_path, sys.executable, ROOT / "benchmarks/gpu.py", *options)
    return result, (tmp_path / "report.md").read_text()


def test_a_rehearsal_of_a_recipe_and_of_both_benchmarks_passes(tmp_path, mini):
    result, report = rehearse(tmp_path, "--only", "1-5, whisper|large-v3|decoding", "--jobs", 1)
    assert result.returncode == 0, report
    assert report.count("| passed |") == 3 and "Stage 5" in report
    for row in ("trainer, sdpa", "asrtune, full windows", "pipeline, batch", "asrtune, compiled"):
        assert f"| {row}" in result.stdout


def test_it_carries_on_past_a_part_that_fails_or_overruns(tmp_path, monkeypatch):
    commands = {"bad": "echo the cause; false", "slow": "echo so far; sleep 600", "good": "true"}
    parts = [gpu.Part(name, command, 0.05) for name, command in commands.items()]
    monkeypatch.setattr(gpu, "checks", lambda *_: parts[:2])
    monkeypatch.setattr(gpu, "timings", lambda *_: parts[2:])
    options = ["--minutes=1", f"--out={tmp_path}/report.md", f"--kit={tmp_path}"]
    monkeypatch.setattr(sys, "argv", ["gpu.py", *options])
    with pytest.raises(SystemExit, match="True"):
        gpu.main()
    report = (tmp_path / "report.md").read_text()
    for said in ("bad | FAILED", "slow | OUT OF TIME", "good | passed", "\nthe cause", "\nso far"):
        assert said in report


def test_the_kit_has_what_training_needs_and_nothing_that_only_exports_need():
    lacking = gpu_kit.with_needs(gpu_kit.NEEDED, without=gpu_kit.with_needs(gpu_kit.ON_HOST))
    assert lacking >= {"av", "pydantic-core", "cffi", "marisa-trie", "espnet", "silero-vad"}
    assert not lacking & {"torch", "numpy", "ctranslate2", "datasets", "onnxruntime"}
