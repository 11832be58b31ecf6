"""Test WER of asrtune's models and of the Trainer's, all decoded by the stock pipeline."""

import argparse
from pathlib import Path
from statistics import mean

from transformers import pipeline

from asrtune.corpus.datadir import read_datadir
from asrtune.scoring.counts import score
from commands import prepare, run_asrtune, run_trainer, trainer_folder


def stock_wer(model: Path, test: Path, beam_size: int) -> float:
    """The pipeline is told no language: the saved model must know its own."""
    clips = sorted(read_datadir(test), key=lambda u: u.seconds)
    recognise = pipeline("automatic-speech-recognition", model=str(model))
    options = {"batch_size": 4, "generate_kwargs": {"num_beams": beam_size}}
    outputs = recognise([u.load() for u in clips], **options)
    texts = {u.id: output["text"] for u, output in zip(clips, outputs, strict=True)}
    return score({u.id: u.text for u in clips}, texts, clips[0].lang).total.rate("wer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a corpus with no test clip over 30 s")
    parser.add_argument("workdir", type=Path, help="a Trainer's model already there is used again")
    parser.add_argument("--lang", required=True)
    parser.add_argument("--method", choices=["lora", "full"], default="lora")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--beam-size", type=int, default=1)
    args = parser.parse_args()

    prepare(args.data, args.lang, args.workdir)
    test, peer = args.workdir / "data/test", trainer_folder(args.workdir, args.method, "tuned")
    if not (peer / "train.json").exists():
        run_trainer(args.workdir, args.method, args.epochs, args.lang, "tuned")
    print(f"Trainer: WER {stock_wer(peer / 'model', test, args.beam_size):.1f}", flush=True)
    rates = []
    for seed in range(args.seeds):
        run = run_asrtune(args.workdir, args.method, args.epochs, seed)
        rates.append(stock_wer(run.model, test, args.beam_size))
        print(
            f"asrtune, seed {seed}: WER {rates[-1]:.1f}, trained in {run.seconds:.0f} s", flush=True
        )
    print(f"asrtune, mean: WER {mean(rates):.1f}")


if __name__ == "__main__":
    main()
