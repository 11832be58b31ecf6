"""Time and memory of stages 1 and 2 as rows grow, on short segments of a few long recordings."""

import argparse
import csv
import random
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soundfile

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.media import decode
from commands import MODEL, ROOT, timed

_DEMO = ROOT / "egs/demo/corpus"
_RECORDINGS, _SPEAKERS_IN_EACH = 20, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--seconds", type=float, default=0.1, help="of each segment")
    args = parser.parse_args()
    workdir = args.workdir.resolve()
    print("| rows | hours | stage 1, s | GB | stage 2, s | GB |\n|--:" + "|--:" * 5 + "|")
    for rows in args.rows:
        with ProcessPoolExecutor(1) as apart:  # a child inherits its parent's peak memory
            table = apart.submit(_corpus, workdir / "corpus", rows, args.seconds).result()
        command = [ROOT / "run.sh", "--workdir", workdir / "out"]
        data = ["--data", table, "--lang", "it", "--model", MODEL]
        runs = [
            timed([*command, *data, "--stop_stage", "1"], workdir / "prepare.log"),
            timed([*command, "--stage", "2", "--stop_stage", "2"], workdir / "stats.log"),
        ]
        cells = " | ".join(f"{seconds:.0f} | {peak / 1e9:.2f}" for seconds, peak in runs)
        print(f"| {rows} | {rows * args.seconds / 3600:.1f} | {cells} |", flush=True)
        shutil.rmtree(workdir / "out")


def _corpus(folder: Path, rows: int, seconds: float) -> Path:
    """The demo's speech over and over, with a little noise so that no two segments are equal."""
    folder.mkdir(parents=True, exist_ok=True)
    speech = np.concatenate([b for path in sorted(_DEMO.glob("audio/*")) for b in decode(path)])
    words = (_DEMO / "metadata.csv").read_text(encoding="utf-8").split()
    words, each = [word for word in words if word.isalpha()], rows // _RECORDINGS
    rng, noise = random.Random(0), np.random.default_rng(0)
    with open(folder / "metadata.csv", "w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["audio", "start", "end", "speaker", "text"])
        for r in range(_RECORDINGS):
            samples = np.resize(speech // 2, round(each * seconds * SAMPLE_RATE))
            samples += noise.integers(-2, 3, len(samples), np.int16)
            soundfile.write(folder / f"r{r}.flac", samples, SAMPLE_RATE)
            for n in range(each):
                times = f"{n * seconds:.2f}", f"{(n + 1) * seconds:.2f}"
                speaker = f"s{r}_{n % _SPEAKERS_IN_EACH}"
                table.writerow([f"r{r}.flac", *times, speaker, " ".join(rng.choices(words, k=14))])
    return folder / "metadata.csv"


if __name__ == "__main__":
    main()
