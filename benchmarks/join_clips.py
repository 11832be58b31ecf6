"""Make a corpus of longer clips by joining a table's rows, with pauses between them."""

import argparse
import csv
from pathlib import Path

import numpy as np
import soundfile

from asrtune.corpus.audio import SAMPLE_RATE, decode
from asrtune.corpus.readers.file import read_file
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import Finder

_PAUSE = np.zeros(SAMPLE_RATE // 4, np.int16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seconds", type=float, nargs=2, default=(10, 15), metavar=("MIN", "MAX"))
    args = parser.parse_args()
    shortest, longest = (seconds * SAMPLE_RATE for seconds in args.seconds)

    args.out.mkdir(parents=True, exist_ok=True)
    with open(args.out / "metadata.csv", "w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["audio", "text"])
        audio, texts = _PAUSE[:0], []
        for n, row in enumerate(
            read_file(args.table.resolve(), ReadOptions(Finder(Path.cwd()))).rows
        ):
            samples = np.concatenate(list(decode(row.clip.recording.path)))
            if len(audio) + len(samples) + len(_PAUSE) > longest:
                continue
            audio = np.concatenate([audio, samples, _PAUSE])
            texts.append(row.text)
            if len(audio) >= shortest:
                soundfile.write(args.out / f"{n}.flac", audio, SAMPLE_RATE)
                table.writerow([f"{n}.flac", " ".join(texts)])
                audio, texts = _PAUSE[:0], []


if __name__ == "__main__":
    main()
