"""Make long recordings with subtitles from a table of clips, once clean and once corrupted.

OUT/clean and OUT/corrupted are corpora, and differ only in training. OUT/clips has the same lines,
in the same splits, as short clips. OUT/faults.json names each cue that was corrupted, and how.
"""

import argparse
import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysubs2
import soundfile

from asrtune.corpus.audio import SAMPLE_RATE, Wave, to_wave
from asrtune.corpus.datadir import Utterance
from asrtune.corpus.media import decode
from asrtune.corpus.readers.file import read_file
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import Finder
from asrtune.corpus.sounds import list_sounds, read_sound

FAULTS = ("swapped", "shifted", "cut", "wrong language")
_LINES_PER_RECORDING = 45
_BLOCK = 3  # cues in a row that share a fault, as those of late subtitles do
_CORRUPTED_SHARE = 0.2
_INTERLUDE_SHARE, _UNSUBTITLED_SHARE = 0.04, 0.02
_ROOM_TONE = 1e-3


class Line(NamedTuple):
    path: str
    text: str

    def load(self) -> Wave:
        return to_wave(np.concatenate(list(decode(self.path))))


def read_lines(table: Path) -> list[Line]:
    rows = read_file(table.resolve(), ReadOptions(Finder(Path.cwd()))).rows
    return [Line(row.clip.recording.path, row.text) for row in rows]


def held_out_music(folder: Path) -> list[Path]:
    """Every third piece, which no training recording has."""
    return list_sounds(folder)[::3]


def record(
    path: Path,
    lines: Sequence[Line | Utterance],
    music: Sequence[Path],
    rng: np.random.Generator,
    late: Sequence[float] = (),
) -> list[int]:
    """Returns the millisecond at which each line's cue starts. A line with no text gets none."""
    parts, cues, starts = [], pysubs2.SSAFile(), []
    delays = [*late] or [0.0] * len(lines)
    for line, delay, before in zip(lines, delays, [0.0, *delays], strict=False):
        pause = min(rng.lognormal(-0.6, 0.7), 3) + 0.1 + max(before - delay, 0)
        if music and rng.random() < _INTERLUDE_SHARE:
            piece = read_sound(music[int(rng.integers(len(music)))])
            parts.append(0.5 * np.roll(piece, rng.integers(len(piece)))[: 10 * SAMPLE_RATE])
        parts += [np.zeros(round(pause * SAMPLE_RATE), np.float32), line.load()]
        end = sum(map(len, parts)) / SAMPLE_RATE + delay
        starts.append(round(1000 * (end - len(parts[-1]) / SAMPLE_RATE)))
        if line.text:
            cues.append(pysubs2.SSAEvent(starts[-1], round(1000 * end), line.text))
    audio = np.concatenate([*parts, np.zeros(3 * SAMPLE_RATE)])
    path.parent.mkdir(parents=True, exist_ok=True)
    audio = (audio + rng.normal(0, _ROOM_TONE, len(audio))).clip(-1, 1)
    soundfile.write(path.with_suffix(".flac"), audio, SAMPLE_RATE)
    cues.save(str(path.with_suffix(".srt")))
    return starts


def corrupt(
    line: Line, fault: str, own: Sequence[Line], foreign: Sequence[Line], rng: np.random.Generator
) -> Line:
    if fault == "swapped":
        return line._replace(text=own[int(rng.integers(len(own)))].text)
    if fault == "wrong language":
        return foreign[int(rng.integers(len(foreign)))]
    if fault == "cut":
        kept = max(round(len(line.text) * rng.uniform(0.5, 0.7)), 1)
        text = line.text[:kept] if rng.random() < 0.5 else line.text[-kept:]
        return line._replace(text=text.strip())
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--music", type=Path, required=True, help="a folder, for interludes")
    parser.add_argument("--foreign", type=Path, required=True, help="a table in another language")
    args = parser.parse_args()
    own = read_lines(args.table)
    foreign = [line for line in read_lines(args.foreign) if 20 < len(line.text) < 100]
    unheard = held_out_music(args.music)
    heard = [piece for piece in list_sounds(args.music) if piece not in unheard]

    clips: dict[str, list[Line]] = {"train": [], "valid": [], "test": []}
    faults: dict[str, str] = {}
    for number, first in enumerate(range(0, len(own), _LINES_PER_RECORDING)):
        lines, name = own[first : first + _LINES_PER_RECORDING], f"part{number:02}"
        split = "test" if number % 10 == 2 else "valid" if number % 15 == 6 else "train"
        clips[split] += lines
        if split != "train":
            for version in ("clean", "corrupted"):
                rng = np.random.default_rng(number)
                record(args.out / version / split / name, lines, unheard, rng)
            continue
        rng = np.random.default_rng(number)
        lines = [x._replace(text="") if rng.random() < _UNSUBTITLED_SHARE else x for x in lines]
        record(args.out / "clean/train" / name, lines, heard, rng)
        chances = [1 - _CORRUPTED_SHARE, *[_CORRUPTED_SHARE / len(FAULTS)] * len(FAULTS)]
        kinds = rng.choice(["", *FAULTS], len(lines), p=chances).repeat(_BLOCK)[: len(lines)]
        late = rng.uniform(1, 2, len(lines)).repeat(_BLOCK)[: len(lines)] * (kinds == "shifted")
        lines = [
            corrupt(line, kind, own, foreign, rng) if line.text else line
            for line, kind in zip(lines, kinds, strict=True)
        ]
        starts = record(args.out / "corrupted/train" / name, lines, heard, rng, late.tolist())
        faults |= {f"{name}-{ms:08d}": kind for ms, kind in zip(starts, kinds, strict=True) if kind}

    (args.out / "faults.json").write_text(json.dumps(faults, indent=1), encoding="utf-8")
    (args.out / "clips").mkdir(exist_ok=True)
    for split, lines in clips.items():
        with open(args.out / f"clips/{split}.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("audio", "text"), *lines])


if __name__ == "__main__":
    main()
