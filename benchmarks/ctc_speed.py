"""Stage 3 beside transformers' Trainer on wav2vec2-base-960h and the Italian demo corpus."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from commands import ROOT, timed

_MODEL = "facebook/wav2vec2-base-960h"
_TARGET_CER = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=("alphabet", "throughput"))
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--minutes", type=float, default=60, help="after which the Trainer stops")
    parser.add_argument("--clips", type=int, default=80, help="for throughput")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 2, 4], help="the Trainer's")
    parser.add_argument("--method", choices=("full", "lora"), default="full", help="for throughput")
    args = parser.parse_args()
    workdir = args.workdir.resolve()
    workdir.mkdir(parents=True)
    if args.test == "alphabet":
        _alphabet(workdir, args.minutes)
    else:
        _throughput(workdir, args.clips, args.batches, args.method)


def _alphabet(workdir: Path, minutes: float) -> None:
    """Seconds in training steps until validation CER is at the target, with a new vocabulary."""
    ours = _asrtune(
        workdir, "full", "--set", "batch_seconds=16", "--set", "validate_every_steps=14"
    )
    checks = [
        (ours["step_seconds"] * v["step"] / ours["steps"], v["cer"]) for v in ours["validations"]
    ]
    theirs = _trainer(workdir, "--target", str(_TARGET_CER), "--minutes", str(minutes))["checks"]
    for name, run in (("asrtune", checks), ("Trainer", theirs)):
        seconds, cer = next((check for check in run if check[1] <= _TARGET_CER), run[-1])
        print(f"{name}: CER {cer:.1f} after {seconds:.0f} s")


def _throughput(workdir: Path, clips: int, batches: list[int], method: str) -> None:
    """Seconds of audio in a second of training steps, with the vocabulary unchanged."""
    caps = ["--max_train_clips", str(clips), "--max_eval_clips", "2"]
    runs = {"asrtune": _asrtune(workdir, method, *caps, "--set", "model_conf.vocabulary=keep")}
    for size in batches:
        runs[f"Trainer, batch {size}"] = _trainer(workdir, "--method", method, "--batch", str(size))
    audio = json.loads((workdir / "exp/ours/stats/stats.json").read_bytes())["seconds"]
    for name, run in runs.items():
        print(f"{name}: {audio / run['step_seconds']:.2f} s of audio a second, on {audio:.0f} s")


def _asrtune(workdir: Path, method: str, *options: str) -> Any:
    corpus = ["--data", ROOT / "egs/demo/corpus", "--lang", "it", "--workdir", workdir]
    run = ["--model", _MODEL, "--method", method, "--tag", "ours", "--set", "epochs=1", *options]
    timed([ROOT / "run.sh", *corpus, *run, "--stop_stage", "3"], workdir / "asrtune.log")
    return json.loads((workdir / "exp/ours/train.json").read_bytes())


def _trainer(workdir: Path, *options: str) -> Any:
    script = [sys.executable, ROOT / "benchmarks/ctc_trainer.py"]
    timed([*script, workdir / "exp/ours", workdir / "trainer", *options], workdir / "trainer.log")
    return json.loads((workdir / "trainer/train.json").read_bytes())


if __name__ == "__main__":
    main()
