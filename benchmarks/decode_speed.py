"""Time `asrtune transcribe` beside faster-whisper and the transformers pipeline, as whole commands.

All get the same files, model, threads, precision and beam. The long recording is made of the test
clips, with pauses and faint noise.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.datadir import read_datadir
from asrtune.jobs.resources import thread_count
from asrtune.scoring.error_rate import score
from commands import ROOT, timed
from subtitled_corpus import record

PEERS = {  # in decode_peers.py
    "clips": ("faster_whisper", "faster_whisper_batched", "pipeline"),
    "long": ("faster_whisper_batched", "faster_whisper_batched_in_parallel"),
}


def write_inputs(test: Path, out: Path) -> dict[str, dict[Path, str]]:
    """For each kind of input, its files and what they say."""
    clips = read_datadir(test)
    out.mkdir(parents=True, exist_ok=True)
    files = {out / f"{n:05}.wav": u for n, u in enumerate(clips)}
    for path, u in files.items():
        soundfile.write(path, u.load(), SAMPLE_RATE)
    record(out / "long", clips, [], np.random.default_rng(0))
    said = {path: u.text for path, u in files.items()}
    return {"clips": said, "long": {out / "long.flac": " ".join(said.values())}}


def run(command: list[Any], said: dict[Path, str], lang: str, out: Path) -> tuple[float, str]:
    """The seconds that it takes, and the rest of its row."""
    seconds, peak = timed([*command, "--lang", lang, "--out", out, *said], out.with_suffix(".log"))
    texts = {str(path): (out / f"{path.stem}.txt").read_text(encoding="utf-8") for path in said}
    wer = score({str(path): text for path, text in said.items()}, texts, lang).total.rate("wer")
    return seconds, f"{seconds:.1f} | {peak / 1e9:.2f} | {wer:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path, help="exp/TAG, after stage 6")
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--lang", required=True)
    parser.add_argument("--precision", choices=("fp32", "int8"), default="fp32")
    parser.add_argument("--beam_size", default="1")
    parser.add_argument("--inputs", nargs="+", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--without", nargs="+", default=[], help="peers to leave out")
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    inputs = write_inputs(args.experiment.resolve().parents[1] / "data/test", args.scratch)
    shared = ["--model", args.experiment, "--precision", args.precision]
    shared += ["--beam_size", args.beam_size]

    print(f"{thread_count()} threads, {args.precision}, beam {args.beam_size}\n")
    print("| input | tool | s | peak GB | WER | our lead |\n|---|---|--:|--:|--:|--:|")
    for kind in args.inputs:
        command = ["asrtune", "transcribe", "--device", "cpu", "--existing", "replace", *shared]
        ours, row = run(command, inputs[kind], args.lang, args.scratch / "asrtune")
        print(f"| {kind} | asrtune | {row} | |", flush=True)
        for peer in PEERS[kind]:
            if peer not in args.without and (peer != "pipeline" or args.precision == "fp32"):
                command = [sys.executable, ROOT / "benchmarks/decode_peers.py", peer, *shared]
                seconds, row = run(command, inputs[kind], args.lang, args.scratch / peer)
                print(f"| | {peer} | {row} | {seconds / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
