"""Kaldi's text tables, and a user's Kaldi data folder."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from asrtune.corpus.rows import (
    BadRow,
    Corpus,
    ReadOptions,
    Recording,
    Rejection,
    Row,
    find_file,
    parse_clip,
)
from asrtune.corpus.text import clean, read_lines
from asrtune.errors import UserError
from asrtune.files import write_text


class Entry(NamedTuple):
    line: int
    value: str


def read_entries(path: Path, encoding: str = "utf-8") -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if fields := line.split(maxsplit=1):
            key = clean(fields[0])
            if key in entries:
                raise UserError(
                    f"{path}, line {number}: the id {key} is already on line {entries[key].line}. "
                    "Give each line its own id."
                )
            entries[key] = Entry(number, "".join(fields[1:]).strip())
    return entries


def read_values(path: Path) -> dict[str, str]:
    return {key: entry.value for key, entry in read_entries(path).items()}


def write_values(path: Path, values: Mapping[str, object]) -> None:
    """Sorted as `LC_ALL=C sort` does: code point order is the byte order of UTF-8."""
    write_text(path, "".join(f"{key} {values[key]}".rstrip() + "\n" for key in sorted(values)))


def read_kaldi_folder(folder: Path, options: ReadOptions) -> Corpus:
    def optional(name: str) -> dict[str, Entry]:
        return read_entries(folder / name, options.encoding) if (folder / name).exists() else {}

    if not (folder / "text").exists():
        raise UserError(f"{folder} has a wav.scp but no file `text` with the transcripts.")
    texts, recordings, segments, speakers = map(
        optional, ("text", "wav.scp", "segments", "utt2spk")
    )
    roots = options.roots(folder)
    corpus = Corpus()
    for name, (line, text) in texts.items():
        try:
            if segments and name not in segments:
                raise BadRow(f"id {name} is not in segments")
            fields = segments[name].value.split() if segments else [name, "", ""]
            if len(fields) not in (3, 4):  # a fourth field is the channel
                raise BadRow(f"segments, line {segments[name].line}: not `id recording start end`")
            if (key := clean(fields[0])) not in recordings:
                raise BadRow(f"id {key} is not in wav.scp")
            clip = parse_clip(parse_recording(recordings[key].value, roots), *fields[1:3])
        except BadRow as fault:
            corpus.rejections.append(Rejection(folder / "text", line, str(fault)))
        else:
            speaker = clean(speakers[name].value) if name in speakers else None
            known = speaker if speaker != name else None  # Kaldi's way to say "unknown"
            corpus.rows.append(Row(folder / "text", line, name, clip, clean(text), known))
    listing = folder / ("segments" if segments else "wav.scp")
    for name, (line, _) in (segments or recordings).items():
        if name not in texts:
            corpus.rejections.append(Rejection(listing, line, f"id {name} is not in text"))
    return corpus


def parse_recording(entry: str, roots: list[Path]) -> Recording:
    """The right-hand side of a wav.scp line: a file, `file.ark:offset`, or `command |`."""
    if entry.endswith("|"):
        relative = [word for word in entry.split() if "." in word and not word.startswith("/")]
        homes = (root for root in roots if any(os.path.isfile(root / word) for word in relative))
        return Recording("command", str(next(homes, roots[0])), entry[:-1].strip())
    if match := re.fullmatch(r"(.+):(\d+)", entry):
        return Recording("ark", str(find_file(match[1], roots)), match[2])
    return Recording("file", str(find_file(entry, roots)))
