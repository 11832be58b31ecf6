"""Stage 1 beside a loop of librosa.load and soundfile.write, on Opus, MP3 and 48 kHz WAV."""

import argparse
import csv
import os
import shutil
import sys
from pathlib import Path

import soundfile
import soxr

from asrtune.corpus.audio import SAMPLE_RATE, to_wave
from asrtune.corpus.media import decode
from asrtune.corpus.readers.file import read_file
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import Finder
from commands import MODEL, ROOT, timed

_RATE = 48_000
_FORMATS = {"opus": ("ogg", "opus"), "mp3": ("mp3", "mpeg_layer_iii"), "wav": ("wav", "pcm_16")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a corpus, whose clips are encoded in each format")
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--clips", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    args = parser.parse_args()
    workdir = args.workdir.resolve()
    texts = _encode(args.table.resolve(), workdir / "encoded")

    print(
        "| format | clips | stage 1 | loop, to FLAC | loop, to WAV | speed-up |\n|---"
        + "|--:" * 5
        + "|"
    )
    for suffix in _FORMATS:
        for count in args.clips:
            table = _corpus(workdir, suffix, count, texts)
            options = [
                "--data",
                table,
                "--lang",
                "qaa",
                "--model",
                MODEL,
                "--nj",
                str(args.workers),
            ]
            command = [ROOT / "run.sh", *options, "--workdir", workdir / "out", "--stop_stage", "1"]
            ours, _ = timed(command, workdir / "asrtune.log")
            loop = [
                sys.executable,
                ROOT / "benchmarks/librosa_loop.py",
                table,
                workdir / "out/loop",
            ]
            flac, wav = (
                timed([*loop, kind, str(args.workers)], workdir / "loop.log")[0]
                for kind in ("flac", "wav")
            )
            shutil.rmtree(workdir / "out")
            ratios = f"{flac / ours:.1f}x, {wav / ours:.1f}x"
            print(
                f"| {suffix} | {count} | {ours:.1f} | {flac:.1f} | {wav:.1f} | {ratios} |",
                flush=True,
            )


def _encode(table: Path, folder: Path) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    rows = read_file(table, ReadOptions(Finder(Path.cwd()))).rows
    for n, row in enumerate(rows):
        if not (folder / f"{n}.wav").exists():
            wave = to_wave(next(decode(row.clip.recording.path)))  # its first block
            wave = soxr.resample(wave, SAMPLE_RATE, _RATE).clip(-1, 1)
            for suffix, (container, codec) in _FORMATS.items():
                soundfile.write(folder / f"{n}.{suffix}", wave, _RATE, codec, format=container)
    return [row.text for row in rows]


def _corpus(workdir: Path, suffix: str, count: int, texts: list[str]) -> Path:
    """Past the corpus's own size, its files are linked under new names. Both tools decode each."""
    folder = workdir / "corpus"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with open(folder / "metadata.csv", "w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["audio", "text"])
        for n in range(count):
            (folder / f"{n}.{suffix}").hardlink_to(workdir / f"encoded/{n % len(texts)}.{suffix}")
            table.writerow([f"{n}.{suffix}", texts[n % len(texts)]])
    return folder / "metadata.csv"


if __name__ == "__main__":
    main()
