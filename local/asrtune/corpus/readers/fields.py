"""Convert one record's text fields into a `Row`."""

import re
import sys
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from asrtune.corpus.numbers import parse_seconds
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import may_have_tracks, stem
from asrtune.corpus.rows import (
    FIRST_OR_SECOND_CHANNEL,
    MAX_RECORDING_HOURS,
    BadRow,
    Clip,
    Corpus,
    LeftOut,
    Recording,
    Row,
)
from asrtune.language import is_same, named
from asrtune.text import clean

Fields = Mapping[str, str]  # by role: see columns.py

_SPLIT_WORDS = {
    "train": "train", "training": "train",
    "valid": "valid", "validation": "valid", "val": "valid", "dev": "valid", "development": "valid",
    "test": "test", "testing": "test", "eval": "test", "evaluation": "test",
}  # fmt: skip
_CHANNEL_NAMES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
_FILLER = re.compile(r"\d+|of|set|data|manifest|list|filelist|cuts|supervisions|metadata")


def make_row(
    file: Path, line: int, recording: Recording, fields: Fields, options: ReadOptions
) -> Row:
    split = fields.get("split", "")
    if split and not options.split and not split_named(split):
        raise BadRow(f"split is not train, valid or test: {split}")
    lang = options.lang or _language(fields.get("lang", ""))
    if "target_lang" in fields:
        _refuse_translation(fields.get("lang", ""), fields["target_lang"])
    if may_have_tracks(recording.path):
        recording = recording._replace(lang=lang or options.default_lang)
    channel, number = _channel(fields)
    return Row(
        file=file,
        line=line,
        clip=_clip(recording if channel is None else recording._replace(channel=channel), fields),
        name=clean(fields.get("id", "")) or clean(stem(recording.path)) or "clip",
        text=clean(fields["text"]),
        speaker=sys.intern(clean(fields.get("speaker", ""))),
        lang=lang,
        split=split_named(split),
        text_ctc=clean(fields.get("text_ctc", "")),
        text_prev=clean(fields.get("text_prev", "")),
        numbers=fields.get("numbers", ""),
        channel_number=number,
    )


@lru_cache(maxsize=1024)
def split_named(name: str) -> str:
    """Return the split that a cell, file or folder names, or "": `test-other` is `test_other`."""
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


def _refuse_translation(spoken: str, written: str) -> None:
    """Raise `LeftOut` if the languages differ, which marks a translation in NeMo's Canary data."""
    first, second = _language(spoken), _language(written)
    if first and second and not is_same(first, second):
        raise LeftOut(f"a translation: from {spoken} to {written}")


def _channel(fields: Fields) -> tuple[int | None, int | None]:
    """Return (index from 0, None), or (None, number as typed) for `resolve_channels` to resolve.

    Any other cell selects no audio channel: it may be a broadcaster's name, or NeMo's `average`.
    """
    if (selected := fields.get("channel_selector", "")).isdecimal():  # NeMo's, which counts from 0
        return int(selected), None
    cell = fields.get("channel", "").strip().lower().removesuffix(".0")
    return _CHANNEL_NAMES.get(cell), int(cell) if cell.isdecimal() and len(cell) < 3 else None


def resolve_channels(corpus: Corpus) -> None:
    """Resolve channel numbers: from 0, unless there is a 2 and no 0. Only 1s is ambiguous."""
    numbers = {row.channel_number for row in corpus.rows} - {None}
    first = int(0 not in numbers and 2 in numbers)
    for n, row in enumerate(corpus.rows if numbers else ()):
        if row.channel_number is not None:
            channel = FIRST_OR_SECOND_CHANNEL if numbers == {1} else row.channel_number - first
            clip = row.clip._replace(recording=row.clip.recording._replace(channel=channel))
            corpus.rows[n] = row._replace(clip=clip)
    if first:
        corpus.notes.append(f"The channels in {corpus.rows[0].file} count from 1, as none is 0.")


def _clip(recording: Recording, fields: Fields) -> Clip:
    """Build the clip from its times. An empty end, or Kaldi's -1, means the recording's end."""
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
