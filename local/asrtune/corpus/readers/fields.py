"""One record's fields, as typed, into a Row."""

import math
import re
import sys
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import stem
from asrtune.corpus.rows import MAX_RECORDING_HOURS, BadRow, Clip, Recording, Row
from asrtune.language import named
from asrtune.text import clean

Fields = Mapping[str, str]  # by role: see columns.py

_SPLIT_WORDS = {
    "train": "train", "training": "train",
    "valid": "valid", "validation": "valid", "val": "valid", "dev": "valid", "development": "valid",
    "test": "test", "testing": "test", "eval": "test", "evaluation": "test",
}  # fmt: skip
_FILLER = re.compile(r"\d+|of|set|data|manifest|list|filelist|cuts|supervisions|metadata")
_CLOCK = re.compile(r"(?:(\d{1,3}):)?(\d{1,4}):(\d{1,2}(?:\.\d*)?)")


def make_row(
    file: Path, line: int, recording: Recording, fields: Fields, options: ReadOptions
) -> Row:
    split = fields.get("split", "")
    if split and not options.split and not split_named(split):
        raise BadRow(f"split is not train, valid or test: {split}")
    return Row(
        file=file,
        line=line,
        clip=_clip(recording, fields),
        name=clean(fields.get("id", "")) or clean(stem(recording.path)) or "clip",
        text=clean(fields["text"]),
        speaker=sys.intern(clean(fields.get("speaker", ""))),
        lang=options.lang or _language(fields.get("lang", "")),
        split=split_named(split),
        text_ctc=clean(fields.get("text_ctc", "")),
        text_prev=clean(fields.get("text_prev", "")),
        numbers=fields.get("numbers", ""),
    )


@lru_cache(maxsize=1024)
def split_named(name: str) -> str:
    """The split that a cell, a file or a folder is named for: `test-other` gives `test_other`."""
    words = re.findall(r"[^\W\d_]+|\d+", unicodedata.normalize("NFKC", name).lower())
    for n, word in enumerate(words):
        if split := _SPLIT_WORDS.get(word.removesuffix("set")):
            kind = [word for word in words[n + 1 :] if not _FILLER.fullmatch(word)]
            return "_".join([split, *kind]) if split == "test" else split
    return ""


@lru_cache(maxsize=1024)
def _language(cell: str) -> str:
    if not cell or cell.isdigit():  # a class number says nothing without its list of names
        return ""
    if code := named(unicodedata.normalize("NFKC", cell).strip(". ")):
        return code
    raise BadRow(f"unknown language: {cell}. Write an ISO 639 code, or give the corpus as xx=PATH")


def _clip(recording: Recording, fields: Fields) -> Clip:
    """An end that is empty, or -1 as in Kaldi, is the end of the recording."""
    start, end = _time(fields, "start") or 0.0, _time(fields, "end")
    # Without a column of starts, a duration only describes the file, and a measured one is better.
    if end is None and "start" in fields and fields.get("duration"):
        end = round(start + parse_seconds(fields["duration"]), 6)
    end = None if end == -1 else end
    if start < 0 or (end is not None and end <= start):
        raise BadRow(f"impossible times: from {start:g} to {-1 if end is None else end:g}")
    if (end or start) > MAX_RECORDING_HOURS * 3600:
        raise BadRow(f"a time past {MAX_RECORDING_HOURS} hours: {end or start:g}. Give seconds")
    return Clip(recording, start, end)


def _time(fields: Fields, role: str) -> float | None:
    if text := fields.get(role):
        return parse_seconds(text)
    return parse_seconds(text) / 1000 if (text := fields.get(f"{role}_ms")) else None


def parse_seconds(text: str) -> float:
    """`62.5`, `62,5` or `1:02.5`."""
    number = unicodedata.normalize("NFKC", text).replace(",", ".")
    try:
        if clock := ":" in number and _CLOCK.fullmatch(number):
            return round(3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3]), 6)
        if math.isfinite(seconds := float(number)):
            return seconds
    except ValueError:
        pass
    raise BadRow(f"not a time in seconds: {text}")
