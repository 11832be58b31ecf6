"""The types that every corpus reader returns. Rows are tuples, since there may be millions."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from asrtune.files import write_lines

ALL_CHANNELS = -1
FIRST_OR_SECOND_CHANNEL = -2  # channel "1", in a corpus that may count from 0 or from 1
MAX_RECORDING_HOURS = 12


class Recording(NamedTuple):
    """The location of some audio. Only the wav.scp reader creates the kind "command"."""

    kind: Literal["file", "ark", "command", "embedded"]
    path: str  # the file, or the folder in which the command runs
    detail: str = ""  # the command, or the column that the audio is embedded in
    offset: int = 0  # the byte offset in an ark, or the row index in a column
    channel: int = ALL_CHANNELS
    lang: str = ""  # the language of the track to prefer, in a file that can have several

    @property
    def whole(self) -> "Recording":
        is_whole = self.channel == ALL_CHANNELS and not self.lang
        return self if is_whole else self._replace(channel=ALL_CHANNELS, lang="")


class Clip(NamedTuple):
    recording: Recording
    start: float = 0.0
    end: float | None = None  # None: to the end of the recording
    is_pause: bool = False  # a gap after a clip, which may run past the recording's end

    @property
    def is_segment(self) -> bool:
        return self.start > 0 or self.end is not None


class Row(NamedTuple):
    file: Path
    line: int
    clip: Clip
    name: str
    text: str
    speaker: str = ""  # here and below, empty where the corpus does not say
    lang: str = ""
    split: str = ""  # train, valid or a test set's name
    text_ctc: str = ""
    text_prev: str = ""
    numbers: str = ""  # the row's other numeric cells, as space-separated `name=value`
    source: int = 0  # the index of its corpus, when several are given
    channel_number: int | None = None  # as written in the table, which may count from 0 or 1


class Rejection(NamedTuple):
    file: Path
    line: int
    reason: str


class BadRow(Exception):
    """Raised for a row that cannot be used. Reading continues with the other rows."""


class CutShort(BadRow):
    """Raised when a recording is shorter than its header says. The audio before that is valid."""


class LeftOut(BadRow):
    """Raised for a row that is well formed, but should not be trained on."""


@dataclass
class Corpus:
    """The result of reading a corpus. Each input row is in `rows`, `rejections` or `left_out`."""

    rows: list[Row] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # choices made in reading, for the user to check
    left_out: list[Rejection] = field(default_factory=list)  # these never stop a run

    @contextmanager
    def rejecting(self, file: Path, line: int) -> Iterator[None]:
        try:
            yield
        except BadRow as fault:
            listing = self.left_out if isinstance(fault, LeftOut) else self.rejections
            listing.append(Rejection(file, line, str(fault)))

    def extend(self, other: "Corpus", split: str = "") -> None:
        """Append another corpus, and assign `split` to those of its rows that have none."""
        self.rows += (r._replace(split=split) if split and not r.split else r for r in other.rows)
        self.rejections += other.rejections
        self.left_out += other.left_out
        self.notes += other.notes


def is_test(split: str) -> bool:
    return split.startswith("test")


def in_order(splits: Iterable[str]) -> list[str]:
    return sorted(splits, key=lambda name: (is_test(name), name))


def write_rejections(path: Path, rejections: Iterable[Rejection]) -> None:
    """Write a TSV. No cell starts with the user's text, so none can be a spreadsheet formula."""
    rows = chain([Rejection._fields], rejections)
    write_lines(path, ("\t".join(re.sub(r"[\t\r\n]+", " ", str(c)) for c in row) for row in rows))
