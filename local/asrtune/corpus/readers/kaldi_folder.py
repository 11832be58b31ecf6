"""Read a user's Kaldi data folder."""

import re
import sys
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from pathlib import Path

from asrtune.corpus.kaldi import Entry, read_entries
from asrtune.corpus.readers.fields import make_row
from asrtune.corpus.readers.layout import SAMPLE_RECORDS
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.recordings import command_words
from asrtune.corpus.rows import BadRow, Corpus, Recording, Rejection
from asrtune.errors import UserError
from asrtune.text import clean

_OPTIONAL = {
    "speaker": "utt2spk",
    "lang": "utt2lang",
    "text_ctc": "text.ctc",
    "text_prev": "text.prev",
}
_ARK_ENTRY = re.compile(r"(.+):(\d{1,18})")


def is_kaldi_folder(path: Path) -> bool:
    return (path / "wav.scp").is_file()


def read_kaldi_folder(folder: Path, options: ReadOptions) -> Corpus:
    def table(name: str) -> dict[str, Entry]:
        return {entry.key: entry for entry in read_entries(folder / name, options.encoding)}

    text = folder / "text"
    if not text.is_file():
        raise UserError(f"{folder} has a wav.scp but no file `text` with the transcripts.")
    listing = folder / ("segments" if (folder / "segments").exists() else "wav.scp")
    recordings = table("wav.scp")
    clips = table("segments") if listing.name == "segments" else recordings
    optional = {
        role: {e.key: sys.intern(e.value) for e in read_entries(folder / name, options.encoding)}
        for role, name in _OPTIONAL.items()
        if (folder / name).exists()
    }
    parse = _parser(folder, [e.value for e in islice(recordings.values(), SAMPLE_RECORDS)], options)
    corpus = Corpus()
    for name, words, line in read_entries(text, options.encoding):
        with corpus.rejecting(text, line):
            # Entries are taken out as they are used, to keep the memory of a large corpus down.
            fields = {role: values.pop(name, "") for role, values in optional.items()}
            fields |= {"id": name, "text": words}
            if fields.get("speaker") == name:  # Kaldi's way to say "unknown"
                del fields["speaker"]
            if (entry := clips.pop(name, None)) is None:
                raise BadRow(f"not in {listing.name}: {name}")
            if clips is recordings:
                recording = parse(entry.value)
            else:
                recording, fields["start"], fields["end"] = _segment(entry, recordings, parse)
            corpus.rows.append(make_row(text, line, recording, fields, options))
    corpus.rejections += (
        Rejection(listing, e.line, f"not in text: {e.key}") for e in clips.values()
    )
    return corpus


def _segment(
    entry: Entry, recordings: dict[str, Entry], parse: Callable[[str], Recording]
) -> tuple[Recording, str, str]:
    fields = entry.value.split()
    if len(fields) not in (3, 4) or not all(c.isascii() and c.isdigit() for c in fields[3:]):
        raise BadRow(f"not `id recording start end [channel]`: segments, line {entry.line}")
    if (key := clean(fields[0])) not in recordings:
        raise BadRow(f"not in wav.scp: {key}")
    recording = parse(recordings[key].value)
    return (
        recording._replace(channel=int(fields[3][:4])) if fields[3:] else recording,
        fields[1],
        fields[2],
    )


def _parser(folder: Path, sample: list[str], options: ReadOptions) -> Callable[[str], Recording]:
    """Return a parser for wav.scp values: a file, `file.ark:offset`, or `command |`."""
    paths = []
    for entry in sample:
        if entry.endswith("|"):
            paths += [word for word in command_words(entry) if "." in word and word[0] != "/"]
        else:
            paths.append(match[1] if (match := _ARK_ENTRY.fullmatch(entry)) else entry)
    root = options.finder.root(folder / "wav.scp", paths)

    @lru_cache(maxsize=4096)
    def parse(entry: str) -> Recording:
        if entry.endswith("|"):
            return Recording("command", root, entry[:-1].strip())
        if match := _ARK_ENTRY.fullmatch(entry):
            return options.finder.recording(root, match[1])._replace(
                kind="ark", offset=int(match[2])
            )
        return options.finder.recording(root, entry)

    return parse
