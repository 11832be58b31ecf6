"""quality.tsv: the scores of every training clip, the worst first."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from asrtune.corpus.datadir import Utterance
from asrtune.files import atomically
from asrtune.models.transcript import Transcript
from asrtune.quality.agreement import ERRORS, Agreement, agreement
from asrtune.quality.hearing import Hearing

SCORES = (*Agreement._fields, "language")
_WORDS = ("id", "detected", "text", "heard")  # the columns that hold no numbers
_DIGITS = 4
_FORMULA_STARTS = tuple("=+-@'")

Row = dict[str, str]


def write_table(path: Path, clips: Sequence[Utterance], hearings: Sequence[Hearing]) -> None:
    rows = [_row(clip, [hearing[clip] for hearing in hearings]) for clip in clips]
    rows.sort(key=lambda row: -float(row["cer"]))
    with atomically(path) as partial, open(partial, "w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]), delimiter="\t", lineterminator="\n")
        table.writeheader()
        table.writerows(rows)


def read_table(path: Path) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    with open(path, encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            yield row | {name: row[name].removeprefix("'") for name in _WORDS}


def numbers_of(row: Row) -> dict[str, float]:
    return {name: float(cell) for name, cell in row.items() if cell and name not in _WORDS}


def _row(clip: Utterance, heard: Sequence[Transcript]) -> Row:
    """Each score is the best that any model gives. With several, `cer_2` is the second's."""
    found = [agreement(clip.text, transcript.text, clip.lang) for transcript in heard]
    scores: dict[str, float | None] = {
        name: (min if name in ERRORS else max)(getattr(one, name) for one in found)
        for name in Agreement._fields
    }
    identified = max(heard, key=lambda t: -1 if t.language_share is None else t.language_share)
    scores["language"] = identified.language_share
    for number, one in enumerate(found if len(found) > 1 else [], 1):
        scores |= {f"{name}_{number}": value for name, value in one._asdict().items()}
    nearest = heard[min(range(len(found)), key=lambda n: found[n].cer)]
    numbers = {k: "" if v is None else f"{v:.{_DIGITS}f}" for k, v in scores.items()}
    words = {"detected": identified.detected, "text": clip.text, "heard": nearest.text}
    return {"id": _as_text(clip.id), **numbers, **{k: _as_text(v) for k, v in words.items()}}


def _as_text(cell: str) -> str:
    """So that no spreadsheet takes it for a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
