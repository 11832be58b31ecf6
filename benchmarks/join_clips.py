"""Make a corpus of longer clips by joining a table's rows, with pauses between them."""

import argparse
import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.media import decode
from asrtune.corpus.readers.file import read_file
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import Finder

Clip = tuple[Any, str]  # 16-bit samples, and their text
_PAUSE = np.zeros(SAMPLE_RATE // 4, np.int16)


def read_clips(table: Path) -> Iterator[Clip]:
    for row in read_file(table.resolve(), ReadOptions(Finder(Path.cwd()))).rows:
        yield np.concatenate([_PAUSE[:0], *decode(row.clip.recording.path)]), row.text


def joined(clips: Iterable[Clip], shortest: float, longest: float) -> Iterator[Clip]:
    audio, texts = _PAUSE[:0], []
    for samples, text in clips:
        if len(audio) + len(samples) + len(_PAUSE) > longest * SAMPLE_RATE:
            continue
        audio = np.concatenate([audio, samples, _PAUSE])
        texts.append(text)
        if len(audio) >= shortest * SAMPLE_RATE:
            yield audio, " ".join(texts)
            audio, texts = _PAUSE[:0], []


def write_clips(clips: Iterable[Clip], out: Path) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    with open(out / "metadata.csv", "w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["audio", "text"])
        for n, (audio, text) in enumerate(clips):
            soundfile.write(out / f"{n}.flac", audio, SAMPLE_RATE)
            table.writerow([f"{n}.flac", text])
    return out / "metadata.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seconds", type=float, nargs=2, default=(10, 15), metavar=("MIN", "MAX"))
    args = parser.parse_args()
    write_clips(joined(read_clips(args.table), *args.seconds), args.out)


if __name__ == "__main__":
    main()
