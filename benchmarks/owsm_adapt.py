"""A small OWSM memorises 50 clips, then adapts by LoRA to a changed copy of them.

Like the released models, it has heard only windows of 30 s. Stock Speech2Text is the judge.
"""

import argparse
import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

import owsm_models
from asrtune.corpus.audio import SAMPLE_RATE, Wave, padded, to_wave
from asrtune.corpus.datadir import read_datadir
from asrtune.corpus.media import decode
from asrtune.scoring.error_rate import score
from commands import ROOT, timed

CLIPS = 50
AS_RECORDED = {"train": 1.0, "valid": 1.01, "test": 0.99}  # pitch and speed, as a ratio
CHANGED = {"train": 1.25, "valid": 1.24, "test": 1.26}
NOISE = 0.1  # of the clip's level: 20 dB
SETTINGS = (
    "batch_seconds=8",
    "lr=3e-3",
    "patience=0",
    "augment={speeds: [1], time_masks_per_second: 0, band_masks: 0}",
)
MEMORISING = (
    "warmup_share=0.2",
    "model_conf.ctc_weight=0.6",
    "validate_every_steps=9999",
)
ADAPTING = ("epochs=20", "batch_seconds=4", "validate_every_steps=60")
_RUNS = {
    "espnetez": "engine=espnetez",
    "asrtune": "engine=asrtune",
    "no_packs": "windows.packed_share=0",
    "twice_the_epochs": "epochs=40",
}


class Clip(NamedTuple):
    text: str
    audio: Wave


def demo_clips() -> list[Clip]:
    """Short ones, of several words."""
    corpus = ROOT / "egs/demo/corpus"
    with open(corpus / "metadata.csv", encoding="utf-8", newline="") as file:
        rows = {row["text"]: row["audio"] for row in csv.DictReader(file)}
    chosen = [text for text in rows if " " in text and 12 <= len(text) <= 26][:CLIPS]
    return [Clip(t, to_wave(np.concatenate(list(decode(corpus / rows[t]))))) for t in chosen]


def write_copies(
    folder: Path, clips: Sequence[Clip], pitches: Mapping[str, float], noise: float = 0
) -> Path:
    """A table in which each split has every clip, at its own pitch and with its own noise."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    with open(folder / "table.csv", "w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["audio", "text", "split"])
        for split, pitch in pitches.items():
            for n, (text, audio) in enumerate(clips):
                shifted = soxr.resample(audio, SAMPLE_RATE * pitch, SAMPLE_RATE)
                noisy = shifted + rng.normal(0, noise * shifted.std(), len(shifted))
                soundfile.write(folder / f"{split}{n}.flac", noisy.clip(-1, 1), SAMPLE_RATE)
                table.writerow([f"{split}{n}.flac", text, split])
    return folder / "table.csv"


def untrained(kind: str, folder: Path, clips: Sequence[Clip]) -> Path:
    texts, audio = zip(*clips, strict=True)
    return owsm_models.make(kind, folder, texts, np.concatenate(audio))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--runs", nargs="+", choices=_RUNS, default=list(_RUNS))
    args = parser.parse_args()
    folder, clips = args.workdir.resolve(), demo_clips()

    def train(name: str, data: Path, model: Path, method: str, *settings: str) -> Path:
        command: list[object] = [
            ROOT / "run.sh",
            "--data",
            data,
            "--lang",
            "it",
            "--workdir",
            folder / name,
        ]
        command += ["--model", model, "--method", method, "--tag", "run"]
        timed([*command, *(f"--set={s}" for s in (*SETTINGS, *settings))], folder / f"{name}.log")
        return Path(folder, name, "exp/run")

    base, changed = folder / "pretrain/exp/run/model", folder / "changed/table.csv"
    if not base.exists():
        plain = write_copies(folder / "plain", clips, AS_RECORDED)
        write_copies(changed.parent, clips, CHANGED, NOISE)
        start = untrained("v3.1", folder / "untrained", clips)
        train("pretrain", plain, start, "full", *MEMORISING, "windows.mode=padded", "epochs=150")
    print(f"pretrained, on its own clips: CER {_stock_cer(base, folder / 'pretrain/data/train')}")
    for name in args.runs:
        run = train(name, changed, base, "lora", *ADAPTING, _RUNS[name])
        ours = json.loads((run / "results.json").read_bytes())["sets"]["test"]
        seconds = json.loads((run / "train.json").read_bytes())["step_seconds"]
        before, after = (_stock_cer(m, folder / name / "data/test") for m in (base, run / "model"))
        figures = ", ".join(f"{s} {ours[s]['cer']:.1f}" for s in ("base", "tuned", "tuned_short"))
        print(f"{name}: {seconds:.0f} s of steps; CER {figures}; stock, {before} to {after}")


def _stock_cer(model: Path, data: Path) -> str:
    speech2text = owsm_models.stock(model, lang_sym="<ita>", beam_size=1)
    clips = read_datadir(data)
    texts = {u.id: speech2text(padded(u.load(), 30))[0][3] for u in clips}
    return f"{score({u.id: u.text for u in clips}, texts, 'it').total.rate('cer'):.1f}"


if __name__ == "__main__":
    main()
