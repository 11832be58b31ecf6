"""Seconds of training steps against test WER: asrtune beside the Trainer on pre-packed windows.

Each point is a run of its own, with its whole schedule. Every model is scored by stage 4's decoder,
greedily and with the 30 s window. The Trainer's best batch and attention are found first, by the
WER and the time of one epoch.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import NamedTuple

from asrtune.config import DecodeConfig
from asrtune.corpus.datadir import read_datadir
from asrtune.decoding.batching import decode_clips
from asrtune.decoding.device import start_accelerator
from asrtune.decoding.torch_runtime import TorchRuntime
from asrtune.models.whisper.family import Whisper
from asrtune.scoring.error_rate import score
from commands import ROOT, prepare, timed


class Point(NamedTuple):
    seconds: float
    wer: float


def measured(name: str, folder: Path, workdir: Path, epochs: int) -> Point:
    clips = [u for u in read_datadir(workdir / "data/test") if u.seconds <= 30]
    model = Whisper().load_model(folder / "model", {})
    runtime = TorchRuntime(model, start_accelerator(False), DecodeConfig())
    texts = {u.id: found.text for u, found in decode_clips(runtime, clips, "full")}
    wer = score({u.id: u.text for u in clips}, texts, clips[0].lang).total.rate("wer")
    seconds = json.loads((folder / "train.json").read_bytes())["step_seconds"]
    audio = epochs * sum(u.seconds for u in read_datadir(workdir / "data/train") if u.seconds <= 30)
    print(f"| {name} | {epochs} | {seconds:.0f} | {audio / seconds:.0f} | {wer:.1f} |", flush=True)
    return Point(seconds, wer)


def asrtune(args: argparse.Namespace, epochs: int) -> Point:
    folder = args.workdir / "exp" / f"epochs{epochs}"
    options = ["--workdir", args.workdir, "--tag", folder.name, "--method", args.method]
    for setting in (f"epochs={epochs}", "validate_every_steps=100000", "valid_utterances=1"):
        options += ["--set", setting]
    command = [ROOT / "run.sh", "--stage", "3", "--stop_stage", "3", *options]
    timed(command, args.workdir / f"{folder.name}.log")
    return measured("asrtune", folder, args.workdir, epochs)


def trainer(args: argparse.Namespace, epochs: int, choice: str) -> Point:
    (batch, attention), folder = choice.split(":"), args.workdir / f"trainer_{choice}_{epochs}"
    options = ["--lang", args.lang, "--method", args.method, "--setup", "packed", "--no_validation"]
    options += ["--epochs", str(epochs), "--batch", batch, "--attention", attention]
    command = [sys.executable, ROOT / "benchmarks/trainer.py", args.workdir / "data", folder]
    timed([*command, *options], folder.with_suffix(".log"))
    return measured(f"Trainer, batch {batch}, {attention}", folder, args.workdir, epochs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--lang", required=True)
    parser.add_argument("--method", choices=("lora", "full"), default="lora")
    parser.add_argument("--epochs", type=int, nargs="+", default=[1, 3])
    parser.add_argument("--tries", nargs="+", default=["1:eager", "2:eager", "2:sdpa"])
    args = parser.parse_args()
    prepare(args.data, args.lang, args.workdir)
    print("\n| tool | epochs | steps, s | audio s/s | test WER |\n|---|--:|--:|--:|--:|")
    first, *later = args.epochs
    tried = {choice: trainer(args, first, choice) for choice in args.tries}
    # Twice the time is worth about 7% of WER.
    best = min(tried, key=lambda choice: tried[choice].wer * tried[choice].seconds ** 0.1)
    for epochs in later:
        trainer(args, epochs, best)
    for epochs in args.epochs:
        asrtune(args, epochs)


if __name__ == "__main__":
    main()
