"""Time and memory of stage 1 on one subtitled recording of hours, made from a table's clips."""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np
import pysubs2
import soundfile

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.media import decode
from asrtune.corpus.readers.file import read_file
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import Finder
from commands import ROOT, timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--lang", default="cs")
    parser.add_argument("--hours", type=float, default=10)
    args = parser.parse_args()
    workdir = args.workdir.resolve()
    (workdir / "media").mkdir(parents=True)
    cues = _write(args.table.resolve(), workdir / "media/long.flac", args.hours)
    options = ["--data", workdir / "media", "--lang", args.lang, "--workdir", workdir]
    seconds, peak = timed([ROOT / "run.sh", *options, "--stop_stage", "1"], workdir / "log")
    print(f"{args.hours:g} h, {cues} cues: {seconds:.0f} s, {peak / 1e9:.2f} GB")


def _write(table: Path, path: Path, hours: float) -> int:
    """The clips come round again at other volumes, so that no two are the same audio."""
    rows = read_file(table, ReadOptions(Finder(Path.cwd()))).rows[:200]
    clips = [(row.text, np.concatenate(list(decode(row.clip.recording.path)))) for row in rows]
    rng, subtitles = np.random.default_rng(0), pysubs2.SSAFile()
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        for text, samples in cycle(clips):
            if file.frames > hours * 3600 * SAMPLE_RATE:
                break
            start, end = (1000 * (file.frames + n) // SAMPLE_RATE for n in (0, len(samples)))
            subtitles.append(pysubs2.SSAEvent(start, end, text))
            quieter = (samples * rng.uniform(0.3, 1)).astype(np.int16)
            file.write(np.pad(quieter, (0, int(rng.integers(SAMPLE_RATE)))))
    subtitles.save(str(path.with_suffix(".srt")))
    return len(subtitles)


if __name__ == "__main__":
    main()
