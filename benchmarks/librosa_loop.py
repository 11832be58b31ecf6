"""The usual way to bring a corpus to 16 kHz. Usage: librosa_loop.py TABLE OUT flac|wav WORKERS"""

import csv
import sys
from multiprocessing import Pool
from pathlib import Path

import librosa
import soundfile


def convert(source: Path, target: Path) -> None:
    samples, rate = librosa.load(source, sr=16_000)
    soundfile.write(target, samples, int(rate))


def main(table: Path, out: Path, kind: str, workers: int) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with open(table, encoding="utf-8", newline="") as file:
        sources = [table.parent / row["audio"] for row in csv.DictReader(file)]
    with Pool(workers) as pool:
        pool.starmap(convert, [(source, out / f"{source.stem}.{kind}") for source in sources])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
