"""Read the transcripts for `asrtune score` and `compare`: texts by id, or one text per line."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from asrtune.corpus.readers.named_rows import is_named_table, named_rows
from asrtune.corpus.readers.paths import has_audio_suffix, stem
from asrtune.corpus.rows import Corpus
from asrtune.errors import UserError
from asrtune.text import clean, read_lines

Form = Literal["kaldi", "lines"]  # the two formats that cannot always be told apart by content

_TRN = re.compile(r"(.*?)\s*\(([^\s()]+)\)\s*")
_TIME = r"\s+(\d+(?:\.\d*)?(?:e-?\d+)?)"
_CTM = re.compile(rf"\s*(\S+)\s+\S{{1,2}}{_TIME}{_TIME}\s+(\S+)(?:\s+\S+)?\s*")
_LIKE_AN_ID = re.compile(r"[\d_/\\]|\w-\w|^[a-z]$")
_OUTPUTS = (".txt", ".json", ".srt", ".vtt")  # from `asrtune transcribe --out`, simplest first


class TranscriptLine(NamedTuple):
    key: str
    text: str
    line: int
    speaker: str = ""


class Transcripts(NamedTuple):
    texts: dict[str, str]
    speakers: dict[str, str]
    has_ids: bool = True  # if false, the keys are line numbers


def read_transcript_file(
    path: Path, encoding: str, form: Form | None = None, references: Transcripts | None = None
) -> Transcripts:
    """Read transcripts, detecting the format from the suffix and content unless `form` is given.

    For a file of hypotheses, pass their `references`, which help to detect whether it has ids.
    """
    if path.is_dir():
        return _by_id(path, _folder(path, encoding))
    if not form and path.suffix.lower() in (".srt", ".vtt"):
        return _by_id(path, [TranscriptLine(path.stem, _subtitles(path, encoding), 1)])
    is_table = not form and is_named_table(path)
    if is_table and (rows := named_rows(path, encoding, bool(references))) is not None:
        return _by_id(path, map(TranscriptLine._make, rows))
    lines = list(read_lines(path, encoding))
    filled = [(n, line) for n, line in enumerate(lines, 1) if line.strip()]
    if not form and (entries := _marked(filled)):
        return _by_id(path, entries)
    first_words = [line.split(None, 1)[0] for _, line in filled]
    if (form or _guess(path, first_words, references)) == "lines":
        return Transcripts({str(n): line for n, line in enumerate(lines, 1)}, {}, has_ids=False)
    parts = ((n, [*line.split(None, 1), ""]) for n, line in filled)
    entries = [TranscriptLine(words[0], words[1].rstrip(), n) for n, words in parts]
    return _by_id(path, entries, keep_ids=form == "kaldi")


def _marked(lines: Sequence[tuple[int, str]]) -> list[TranscriptLine]:
    """Parse CTM, trn or `path<TAB>text` lines. Return [] unless all lines are in one of these."""
    lines = [(n, line) for n, line in lines if not line.startswith(";;")]
    if words := _all_match(_CTM, lines):
        by_clip = defaultdict(list)
        for n, found in words:
            by_clip[found[1]].append((float(found[2]), n, found[4]))
        return [
            TranscriptLine(key, " ".join(word for *_, word in sorted(timed)), timed[0][1])
            for key, timed in by_clip.items()
        ]
    if all(has_audio_suffix(line.partition("\t")[0]) for _, line in lines):
        return [TranscriptLine(*line.partition("\t")[::2], n) for n, line in lines]
    trn = _all_match(_TRN, lines)
    is_trn = _are_ids([found[2] for _, found in trn])
    return [TranscriptLine(found[2], found[1], n) for n, found in trn] if is_trn else []


def _all_match(
    pattern: re.Pattern[str], lines: Sequence[tuple[int, str]]
) -> list[tuple[int, re.Match[str]]]:
    matches = []
    for number, line in lines:
        if not (found := pattern.fullmatch(line)):
            return []
        matches.append((number, found))
    return matches


def _are_ids(words: Sequence[str]) -> bool:
    is_prose = any(word.endswith((",", "?", "!")) for word in words)
    return not is_prose and 2 * sum(1 for word in words if _LIKE_AN_ID.search(word)) >= len(words)


def _guess(path: Path, first_words: Sequence[str], references: Transcripts | None) -> Form:
    """Guess whether the lines begin with ids, and raise `UserError` if that is ambiguous.

    Words such as `utt1` are ids, as is every first word in a Kaldi `text` file. A word that repeats
    or has a comma is not an id.
    """
    if references and references.has_ids:
        is_bare_text = len(references.texts) == len(first_words) == 1
        return "lines" if is_bare_text and first_words[0] not in references.texts else "kaldi"
    if references and not _are_ids(first_words):
        return "lines"
    if path.name == "text" or _are_ids(first_words):
        return "kaldi"
    is_prose = not all(word.replace("-", "").isalnum() for word in first_words)
    if is_prose or len(set(first_words)) < len(first_words):
        return "lines"
    raise UserError(
        f"{path}: the first word of each line, such as {first_words[0]!r}, may be its id or part "
        "of its text. Give --format kaldi if they are ids, or --format lines if there are none."
    )


def _folder(folder: Path, encoding: str) -> Iterator[TranscriptLine]:
    """Read a folder that has one transcript file per recording, with no id in the file."""
    files = [file for file in sorted(folder.rglob("*")) if file.is_file()]
    suffix = next((s for s in _OUTPUTS if any(f.suffix.lower() == s for f in files)), None)
    if not suffix:
        raise UserError(f"{folder} has no {', '.join(_OUTPUTS)} file. Name a file of transcripts.")
    for number, file in enumerate((f for f in files if f.suffix.lower() == suffix), 1):
        if suffix == ".txt":
            text = " ".join(read_lines(file, encoding))
        else:
            text = " ".join(read_transcript_file(file, encoding).texts.values())
        name = str(file.relative_to(folder).with_suffix(""))
        yield TranscriptLine(name if has_audio_suffix(name) else f"{name}.wav", text, number)


def _subtitles(path: Path, encoding: str) -> str:
    from html import unescape

    from asrtune.corpus.subtitles.parse import read_cues

    cues = read_cues(path, encoding, faults := Corpus())
    for _, line, reason in faults.rejections:
        raise UserError(f"{path}, line {line}: {reason}")
    return unescape(" ".join(line for cue in cues for line in cue.lines))


def _by_id(path: Path, entries: Iterable[TranscriptLine], keep_ids: bool = False) -> Transcripts:
    entries, lines = list(entries), dict[str, int]()
    keys = [clean(entry.key) for entry in entries]
    keys = keys if keep_ids else _plain_ids(keys)
    for key, entry in zip(keys, entries, strict=True):
        if key in lines:
            raise UserError(
                f"{path}, line {entry.line}: the id {key} is already on line {lines[key]}. "
                "Give each line its own id."
            )
        lines[key] = entry.line
    pairs = list(zip(keys, entries, strict=True))
    speakers = {key: entry.speaker for key, entry in pairs if entry.speaker}
    return Transcripts({key: entry.text for key, entry in pairs}, speakers)


def _plain_ids(names: list[str]) -> list[str]:
    """Shorten audio paths to their stems, as in data/. Keep the folders if stems collide."""
    if not all(map(has_audio_suffix, names)):
        return names
    if len(set(stems := ["_".join(stem(name).split()) for name in names])) == len(set(names)):
        return stems
    paths = [os.path.splitext(name.replace("\\", "/"))[0] for name in names]
    paths = [os.path.normpath(path).lstrip("/") for path in paths]
    shared = os.path.commonpath([os.path.dirname(path) for path in paths])
    return [path.removeprefix(shared).lstrip("/") for path in paths]
