"""Read audio or video with subtitles beside it. Each cue becomes a clip."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from asrtune.corpus.readers.fields import make_row
from asrtune.corpus.readers.options import NotACorpus, ReadOptions
from asrtune.corpus.readers.paths import has_audio_suffix
from asrtune.corpus.rows import BadRow, Corpus, LeftOut
from asrtune.corpus.subtitles.parse import read_cues
from asrtune.corpus.subtitles.timing import without_repeats
from asrtune.corpus.subtitles.words import CENSORED, Removed, spoken
from asrtune.language import is_code, is_same
from asrtune.progress import some_of
from asrtune.scoring.normalise import is_unspaced
from asrtune.text import clean

_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")  # in order of preference
_NO_LANGUAGE = {"sdh", "cc", "auto", "raw", "new", "old", "sub"}  # some are ISO codes too


def is_subtitles(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def subtitles_of(files: Sequence[Path]) -> dict[Path, dict[Path, list[str]]]:
    """Map each subtitled recording in one folder's `files` to its subtitle files and their tags.

    The subtitles of a.mp4 are a.srt, a.mp4.srt, a.sv.srt (tagged `sv`) and so on, in any case.
    """
    media: dict[str, Path] = {}
    subtitles = sorted(filter(is_subtitles, files), key=lambda f: _SUFFIXES.index(f.suffix.lower()))
    for file in sorted(f for f in files if subtitles and has_audio_suffix(f.name)):
        media.setdefault(_plain(file.stem), file)
        media[_plain(file.name)] = file
    found: dict[Path, dict[Path, list[str]]] = defaultdict(dict)
    for file in subtitles:
        parts = _plain(file.stem).split(".")
        for count in range(len(parts), 0, -1):
            if recording := media.get(".".join(parts[:count])):
                found[recording][file] = parts[count:]
                break
    return dict(found)


def read_subtitled(
    recordings: dict[Path, dict[Path, list[str]]], speaker: str, options: ReadOptions
) -> Corpus:
    corpus, unspoken, removed = Corpus(), 0, Removed()
    for media, candidates in recordings.items():
        with corpus.rejecting(next(iter(candidates)), 1):
            path = _in_language(candidates, options.lang or options.default_lang)
            unspoken += _read_one(path, media, speaker, corpus, removed, options)
    folder = next(iter(recordings), Path()).parent
    if unspoken:
        corpus.notes.append(f"{unspoken} cues in {folder} hold no speech, and are passed over.")
    kinds = {"speakers' labels": removed.labels, "descriptions of sounds": removed.sounds}
    for kind, counts in kinds.items():
        if counts:
            examples = some_of([text for text, _ in counts.most_common()], 3)
            corpus.notes.append(f"{counts.total()} {kind} in {folder} are removed: {examples}.")
    return corpus


def read_one_subtitled(path: Path, options: ReadOptions) -> Corpus:
    """Read one recording, given its path or its subtitles', which are used whatever their tags."""
    for media, candidates in subtitles_of(list(path.parent.iterdir())).items():
        if path == media or path in candidates:
            return read_subtitled({media: candidates if path == media else {path: []}}, "", options)
    if is_subtitles(path):
        raise NotACorpus(f"{path} has no audio or video of the same name beside it.")
    raise NotACorpus(f"{path} is audio. Name a table that lists it, or its folder.")


def _in_language(candidates: dict[Path, list[str]], lang: str) -> Path:
    """Choose subtitles in `lang`, or else untagged. Skip translations and forced (partial) ones."""
    whole = {path: _languages(tags) for path, tags in candidates.items() if "forced" not in tags}
    named = [path for path, codes in whole.items() if any(is_same(c, lang) for c in codes)]
    if fitting := named or [path for path, codes in whole.items() if not codes]:
        return fitting[0]
    raise BadRow(f"no subtitles in the language: these are not named for {lang}, or are forced")


def _languages(tags: Iterable[str]) -> list[str]:
    codes = (tag.replace("_", "-").partition("-")[0] for tag in tags)
    return [code for code in codes if code not in _NO_LANGUAGE and is_code(code)]


def _read_one(
    path: Path, media: Path, speaker: str, corpus: Corpus, removed: Removed, options: ReadOptions
) -> int:
    """Add a row to `corpus` for each spoken cue, and return the number of cues with no speech."""
    recording = options.finder.recording(str(media.parent), media.name)
    faults = len(corpus.rejections)
    cues = spoken(read_cues(path, options.encoding, corpus), removed)
    if not cues and faults == len(corpus.rejections):
        raise BadRow("no cues: it is not SRT, WebVTT or ASS")
    for line, start, end, lines in without_repeats([cue for cue in cues if cue.lines]):
        with corpus.rejecting(path, line):
            if any(CENSORED in text for text in lines):
                raise LeftOut("a word is censored")
            fields = {
                "id": f"{media.stem}-{round(start * 1000):08d}",
                "text": ("" if is_unspaced(lines) else " ").join(lines),
                "start": str(start),
                "end": str(end),
                "speaker": speaker,
            }
            corpus.rows.append(make_row(path, line, recording, fields, options))
    return sum(not cue.lines for cue in cues)


def _plain(name: str) -> str:
    return clean(name).lower()
