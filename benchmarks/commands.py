"""The two commands that the benchmarks compare, timed from outside."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
KIT = ROOT / ".gpu-kit"
MODEL = "openai/whisper-tiny"


class Run(NamedTuple):
    model: Path
    seconds: float  # the whole command
    step_seconds: float  # training steps alone
    peak_bytes: int  # resident, of the largest process
    valid_wer: float


def prepare(data: Path, lang: str, workdir: Path) -> None:
    options = ["--data", str(data), "--lang", lang, "--model", MODEL, "--workdir", str(workdir)]
    subprocess.run([ROOT / "run.sh", *options, "--stop_stage", "2"], check=True)


def run_asrtune(workdir: Path, method: str, epochs: int, seed: int = 0) -> Run:
    """Stages 2 and 3 with nothing cached."""
    folder = workdir / "exp" / f"{method}_seed{seed}"
    for earlier in (folder, workdir / "dump/decode"):
        shutil.rmtree(earlier, ignore_errors=True)
    options = ["--workdir", workdir, "--tag", folder.name, "--method", method]
    options += ["--set", f"epochs={epochs}", "--set", f"seed={seed}"]
    command = [ROOT / "run.sh", "--stage", "3", "--stop_stage", "3", *options]
    seconds, peak = timed(command, workdir / f"asrtune_{folder.name}.log")
    summary = json.loads((folder / "train.json").read_bytes())
    wer = summary["valid"]["tuned"]["wer"]
    return Run(folder / "model", seconds, summary["step_seconds"], peak, wer)


def run_trainer(workdir: Path, method: str, epochs: int, lang: str, setup: str) -> Run:
    folder = trainer_folder(workdir, method, setup)
    shutil.rmtree(folder, ignore_errors=True)
    options = ["--lang", lang, "--method", method, "--setup", setup, "--epochs", str(epochs)]
    command = [sys.executable, ROOT / "benchmarks/trainer.py", workdir / "data", folder, *options]
    seconds, peak = timed([*command, "--model", MODEL], folder.with_suffix(".log"))
    summary = json.loads((folder / "train.json").read_bytes())
    return Run(folder / "model", seconds, summary["step_seconds"], peak, summary["valid_wer"])


def trainer_folder(workdir: Path, method: str, setup: str) -> Path:
    return workdir / f"trainer_{setup}_{method}"


def timed(command: list[Any], log: Path) -> tuple[float, int]:
    started = time.perf_counter()
    with open(log, "wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"The command failed; see {log}")
    return time.perf_counter() - started, usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
