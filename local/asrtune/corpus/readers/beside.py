"""Read audio whose transcript is beside it, in a file of the same name or a LibriSpeech list."""

import re
from collections.abc import Sequence
from pathlib import Path

from asrtune.corpus.kaldi import read_entries
from asrtune.corpus.readers.fields import make_row
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import has_audio_suffix
from asrtune.corpus.readers.subtitled import is_subtitles, read_subtitled, subtitles_of
from asrtune.corpus.rows import BadRow, Corpus, Rejection
from asrtune.text import clean, read_lines

_SUFFIXES = (".txt", ".lab")
_TIMIT_SUFFIXES = (".phn", ".wrd")
_LISTING = ".trans.txt"
_NOT_TRANSCRIPTS = {"readme", "license", "licence", "copying"}


def is_transcript(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES or is_subtitles(path)


def read_beside(files: Sequence[Path], speaker: str, options: ReadOptions) -> Corpus:
    """Pair the audio files of one folder with the transcripts or subtitles among `files`."""
    audio = [file for file in files if has_audio_suffix(file.name)]
    listings = [file for file in files if file.name.lower().endswith(_LISTING)]
    corpus = Corpus()
    if listings:
        for listing in listings:
            _read_librispeech(listing, corpus, options)
        named = {Path(row.clip.recording.path).name for row in corpus.rows}
        unnamed = (file for file in audio if file.name not in named)
        corpus.rejections += (
            Rejection(file, 1, f"no transcript: not in {listings[0].name}") for file in unnamed
        )
    elif audio:
        subtitled = subtitles_of(files)  # these take priority over untimed transcripts
        corpus = read_subtitled(subtitled, speaker, options)
        done = {name for file in subtitled for name in (file.stem, file.name)}
        texts = [f for f in files if f.suffix.lower() in _SUFFIXES and f.stem not in done]
        timit = {f.stem for f in files if f.suffix.lower() in _TIMIT_SUFFIXES}
        untimed = [file for file in audio if file not in subtitled]
        _read_pairs(untimed, texts, timit, speaker, corpus, options)
        used = {path for candidates in subtitled.values() for path in candidates}
        alone = (file for file in files if is_subtitles(file) and file not in used)
        corpus.rejections += (Rejection(file, 1, "no audio beside it") for file in alone)
    return corpus


def _read_librispeech(listing: Path, corpus: Corpus, options: ReadOptions) -> None:
    for name, text, line in read_entries(listing, options.encoding):
        with corpus.rejecting(listing, line):
            recording = options.finder.recording(str(listing.parent), name)
            fields = {"id": name, "text": text, "speaker": name.partition("-")[0]}
            corpus.rows.append(make_row(listing, line, recording, fields, options))


def _read_pairs(
    audio: list[Path],
    texts: list[Path],
    timit: set[str],
    speaker: str,
    corpus: Corpus,
    options: ReadOptions,
) -> None:
    """Add a row for each a.wav that has an a.txt, a.wav.txt or a.lab, in upper or lower case.

    A transcript whose stem is in `timit` begins with two sample numbers, which are removed.
    """
    by_name = {clean(text.name).lower(): text for text in texts}
    exact, used = {text.name: text for text in texts}, dict[Path, Path]()
    for file in audio:
        with corpus.rejecting(file, 1):
            names = [base + suffix for suffix in _SUFFIXES for base in (file.stem, file.name)]
            found = [text for n in names if (text := exact.get(n) or by_name.get(clean(n).lower()))]
            if not found:
                raise BadRow("no .txt, .lab or subtitles beside it")
            if found[0] in used:
                raise BadRow(f"its transcript also belongs to another file: {used[found[0]].name}")
            used |= dict.fromkeys(found, file)
            words = " ".join(read_lines(found[0], options.encoding))
            words = re.sub(r"^\s*\d+\s+\d+\s", "", words) if file.stem in timit else words
            fields = {"text": words, "speaker": speaker}
            recording = options.finder.recording(str(file.parent), file.name)
            corpus.rows.append(make_row(found[0], 1, recording, fields, options))
    alone = (t for t in texts if t not in used and t.stem.lower() not in _NOT_TRANSCRIPTS)
    corpus.rejections += (Rejection(text, 1, "no audio beside it") for text in alone)
