"""What every reader makes of a user's corpus."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from asrtune.files import write_text

_SPLIT_NAMES = {
    "train": "train", "training": "train",
    "valid": "valid", "validation": "valid", "val": "valid", "dev": "valid",
    "test": "test", "eval": "test",
}  # fmt: skip


class Recording(NamedTuple):
    """Where audio comes from. Only the wav.scp reader makes commands."""

    kind: Literal["file", "ark", "command"]
    path: str  # the file, or the folder in which the command runs
    detail: str = ""  # the offset in the ark, or the command


class Clip(NamedTuple):
    recording: Recording
    start: float = 0.0
    end: float | None = None  # None: to the end of the recording


@dataclass(frozen=True)
class Row:
    file: Path
    line: int
    name: str
    clip: Clip
    text: str
    speaker: str | None = None
    split: str | None = None  # train, valid or a test set's name; None where the corpus has none


class Rejection(NamedTuple):
    file: Path
    line: int
    reason: str


class BadRow(Exception):
    """This row cannot be used, but the others may be."""


@dataclass
class Corpus:
    """Every row of the input is in one of the two lists."""

    rows: list[Row] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)


@dataclass(frozen=True)
class ReadOptions:
    cwd: Path  # where the user typed the command
    encoding: str = "utf-8"
    audio_column: str | None = None
    text_column: str | None = None

    def roots(self, folder: Path) -> list[Path]:
        """The folders from which a relative path in a table in `folder` may start."""
        return [folder, *folder.parents, self.cwd]


def write_rejections(path: Path, rejections: list[Rejection]) -> None:
    """No cell starts with the user's text, so none can be a formula in a spreadsheet."""
    rows = [Rejection._fields, *rejections]
    lines = ("\t".join(re.sub(r"[\t\r\n]+", " ", str(cell)) for cell in row) for row in rows)
    write_text(path, "\n".join(lines) + "\n")


def find_file(written: str, roots: list[Path]) -> Path:
    """The file that a path, with either kind of slash, stands for."""
    for root in roots:
        for spelling in (written, written.replace("\\", "/")):
            try:
                if (path := root / spelling).is_file():
                    return path
            except OSError as error:
                raise BadRow(f"audio path cannot be opened: {error.strerror}") from None
    raise BadRow(f"audio file not found: {written}")


def split_named(name: str) -> str | None:
    return _SPLIT_NAMES.get(name.strip().lower())


def parse_clip(recording: Recording, start: str, end: str) -> Clip:
    """Times in seconds. An end that is empty, or -1 as in Kaldi, is the end of the recording."""
    first, last = _seconds(start or "0"), _seconds(end or "-1")
    if first < 0 or (last <= first and last != -1):
        raise BadRow(f"impossible times: from {start} to {end}")
    return Clip(recording, first, None if last == -1 else last)


def _seconds(text: str) -> float:
    try:
        seconds = float(re.sub(r"^(\d+),(\d+)$", r"\1.\2", text))
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise BadRow(f"not a time in seconds: {text}")
    return seconds
