"""Time stage 3 beside transformers' Seq2SeqTrainer: same clips, epochs and validations."""

import argparse
from pathlib import Path

from asrtune.corpus.datadir import read_datadir
from asrtune.corpus.kaldi import write_values
from asrtune.files import digest
from commands import prepare, run_asrtune, run_trainer

_TRAIN_CLIPS_PER_VALID_CLIP = 8  # as stage 1 splits a corpus


def keep_sample(folder: Path, count: int) -> float:
    """Cut a split down to clips that both can use, and return their seconds."""
    usable = [u for u in read_datadir(folder) if u.seconds <= 30]
    clips = sorted(usable, key=lambda u: digest(u.id))[:count]
    write_values(folder / "text", {u.id: u.text for u in clips})
    return sum(u.seconds for u in clips)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--lang", required=True)
    parser.add_argument("--clips", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--methods", nargs="+", default=["full", "lora"])
    parser.add_argument("--setups", nargs="*", default=["documented", "packed"])
    args = parser.parse_args()

    prepare(args.data, args.lang, args.workdir)
    audio = keep_sample(args.workdir / "data/train", args.clips)
    keep_sample(args.workdir / "data/valid", args.clips // _TRAIN_CLIPS_PER_VALID_CLIP)
    print(f"\n{args.clips} clips, {audio:.0f} s of audio, {args.epochs} epochs\n")
    print("| method | tool | steps, s | audio s/s | command, s | peak GB | valid WER | our lead |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    for method in args.methods:
        ours = run_asrtune(args.workdir, method, args.epochs)
        runs = {"asrtune": ours} | {
            f"Trainer, {setup}": run_trainer(args.workdir, method, args.epochs, args.lang, setup)
            for setup in args.setups
        }
        for tool, run in runs.items():
            ratios = run.step_seconds / ours.step_seconds, run.seconds / ours.seconds
            lead = "" if run is ours else "{:.1f}x steps, {:.1f}x command".format(*ratios)
            print(
                f"| {method} | {tool} | {run.step_seconds:.1f} "
                f"| {audio * args.epochs / run.step_seconds:.1f} | {run.seconds:.1f} "
                f"| {run.peak_bytes / 1e9:.2f} | {run.valid_wer:.1f} | {lead} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
