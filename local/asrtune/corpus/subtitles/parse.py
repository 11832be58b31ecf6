"""Parse an SRT, WebVTT or ASS file into cues, without cleaning their text."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from asrtune.corpus.numbers import parse_seconds
from asrtune.corpus.rows import BadRow, Corpus
from asrtune.text import read_lines

MAX_CUE_CHARACTERS = 10_000
# This matches a mistyped timing line too, whose text would otherwise join the previous cue.
_TIMING = re.compile(r"\s*(\d{1,3}:[\w:.,]+)\s{0,9}(?:[-–—=]{1,3} ?>|[-–→])\s*([\w:.,]*)")
_MILLISECONDS = re.compile(r"[.,]\d|:.*:")
_ASS_FIELDS = "Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text"
_NOT_A_CUE = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")


class Cue(NamedTuple):
    line: int
    start: float
    end: float
    lines: Sequence[str]


def read_cues(path: Path, encoding: str, corpus: Corpus) -> list[Cue]:
    """Return the cues by start time, detecting the format by content. Bad cues go to `corpus`."""
    lines, cues = list(read_lines(path, encoding)), []
    is_ass = any(line.strip().lower() == "[events]" for line in lines)
    for number, block in _dialogue(lines) if is_ass else _blocks(lines):
        with corpus.rejecting(path, number):
            if sum(map(len, block)) > MAX_CUE_CHARACTERS:
                raise BadRow(f"a cue of over {MAX_CUE_CHARACTERS:,} characters")
            cue = Cue(number, *(_ass_cue(*block) if is_ass else _cue(block)))
            if cue.end < cue.start:
                raise BadRow(f"impossible times: from {cue.start:g} to {cue.end:g}")
            cues.append(cue)
    return sorted(cues, key=lambda cue: cue.start)


def _dialogue(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield each ASS dialogue line, with the `Format` line that names its fields."""
    names, in_events = _ASS_FIELDS, False
    for number, line in enumerate(lines, 1):
        kind, _, rest = line.strip().partition(":")
        if kind.startswith("["):
            in_events = kind.lower() == "[events]"
        elif in_events and kind.lower() == "format":
            names = rest
        elif kind.lower() == "dialogue":
            yield number, [names, rest]


def _ass_cue(names: str, line: str) -> tuple[float, float, list[str]]:
    """Parse an ASS line. pysubs2 only strips the markup, as it assumes the usual field order."""
    import pysubs2

    keys = [name.strip().lower() for name in names.split(",")]
    fields = dict(zip(keys, line.split(",", len(keys) - 1), strict=False))
    if not fields.keys() >= {"start", "end", "text"}:
        raise BadRow(f"not a cue: it should have the fields {names.strip()}")
    start, end = (parse_seconds(fields[edge].strip()) for edge in ("start", "end"))
    event = pysubs2.SSAEvent(text=fields["text"])
    return start, end, event.plaintext.split("\n") * event.is_text


def _blocks(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield each SRT or WebVTT timing line, with the text that follows it.

    pysubs2 is not used: it takes WebVTT's notes and cue names for speech, and has no line numbers.
    """
    starts = [n for n, line in enumerate(lines) if _is_timing(line)]
    head = [line.strip() for line in lines[: min(starts, default=0)] if line.strip()]
    is_vtt = any(line.upper().startswith("WEBVTT") for line in head)
    is_numbered = bool(head) and head[-1].isdigit()
    for start, end in zip(starts, [*starts[1:], None], strict=False):
        text = [line.strip() for line in lines[start + 1 : end]]
        filled = [n for n, line in enumerate(text) if line]
        if end and filled:
            is_number = is_numbered and text[filled[-1]].isdigit()
            if is_number or (is_vtt and text[-1] and text[-2:-1] == [""]):
                del text[filled[-1]]  # this line is the next cue's number or name
        parts = (list(part) for is_text, part in groupby(text, bool) if is_text)
        kept = (part for part in parts if not (is_vtt and _NOT_A_CUE.match(part[0])))
        yield start + 1, [lines[start], *(line for part in kept for line in part)]


def _is_timing(line: str) -> bool:
    """Return whether a line gives a cue's times. A line such as `10:30 - 11:00` is text."""
    match = _TIMING.match(line)
    return bool(match and (">" in match[0] or _MILLISECONDS.search(match[1])))


def _cue(block: list[str]) -> tuple[float, float, list[str]]:
    times = _TIMING.match(block[0])
    assert times
    return parse_seconds(times[1]), parse_seconds(times[2]), block[1:]
