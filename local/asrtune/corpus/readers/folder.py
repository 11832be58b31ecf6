"""Search a folder for the parts of a corpus, and infer each part's split from its name."""

import os
from pathlib import Path

from asrtune.corpus.annotations.parse import is_annotations
from asrtune.corpus.readers.annotated import read_annotated
from asrtune.corpus.readers.beside import is_transcript, read_beside
from asrtune.corpus.readers.fields import split_named
from asrtune.corpus.readers.file import is_table, read_file, table_name
from asrtune.corpus.readers.kaldi_folder import is_kaldi_folder, read_kaldi_folder
from asrtune.corpus.readers.lhotse import without_repeats
from asrtune.corpus.readers.options import NotACorpus, ReadOptions
from asrtune.corpus.readers.paths import has_audio_suffix
from asrtune.corpus.readers.published import (
    VALIDATED,
    is_mls,
    is_spontaneous,
    more_validated,
    read_mls,
)
from asrtune.corpus.rows import Corpus
from asrtune.errors import UserError
from asrtune.progress import some_of

_BOOKKEEPING = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_HIDDEN = (".", "~$", "__MACOSX")


def read_folder(folder: Path, options: ReadOptions) -> Corpus:
    search = _Search(folder, options)
    search.visit(folder, "")
    return search.result()


def select_splits(splits: dict[str, str], wanted: str) -> list[str]:
    """Return which sibling parts to read. `splits` maps each part to the split in its name.

    Beside a training and a held-out set, other parts are skipped: they tend to repeat those, as
    Common Voice's validated.tsv does. A lone split name may be chance, as in `train station`.
    """
    kind = wanted.partition("_")[0]
    if kind and (fitting := [part for part, split in splits.items() if split.startswith(kind)]):
        return fitting
    named = set(splits.values()) - {""}
    return [part for part, split in splits.items() if split or not named > {"train"}]


class _Search:
    """Walks a folder tree. It prefers tables to the per-file transcripts they usually repeat."""

    def __init__(self, top: Path, options: ReadOptions) -> None:
        self._top, self._options = top, options
        self._corpus = Corpus()
        self._loose: list[tuple[list[Path], str]] = []  # each folder's files, and their split
        self._annotated = Corpus()
        self._unread: list[Path] = []
        self._faults: list[NotACorpus] = []
        self._visited: set[str] = set()

    def visit(self, folder: Path, split: str) -> None:
        if (real := os.path.realpath(folder)) in self._visited:
            return
        self._visited.add(real)
        if is_kaldi_folder(folder):
            self._add(read_kaldi_folder(folder, self._options), split)
            return
        with os.scandir(folder) as scan:
            entries = sorted((e.name, e.is_dir()) for e in scan if not e.name.startswith(_HIDDEN))
        folders = [folder / name for name, is_dir in entries if is_dir]
        folders = [path for path in folders if path.resolve() not in self._options.ignored]
        names = [name for name, is_dir in entries if not is_dir]
        if is_mls(folder, names):
            self._add(read_mls(folder, self._options), split)
            return
        if self._read_tables(tables := self._tables(folder, names), split):
            self._add_validated(folder, tables)
            folders = list(filter(is_kaldi_folder, folders))
        else:
            self._loose.append(([folder / name for name in names], split))
        for path, named in self._selected({path: path.name for path in folders}, split):
            self.visit(path, named)

    def result(self) -> Corpus:
        self._read_annotated()
        corpus, loose = self._corpus, self._read_loose()
        if loose.rows:
            corpus.extend(loose)
        elif not corpus.rows:
            raise self._nothing_found(has_audio=bool(loose.rejections))
        if self._unread:
            names = [str(path.relative_to(self._top)) for path in self._unread]
            corpus.notes.append(f"Not read in {self._top}: {some_of(names, 8)}.")
        return corpus

    def _tables(self, folder: Path, names: list[str]) -> list[Path]:
        stems = {name.rpartition(".")[0].lower() for name in names if has_audio_suffix(name)}
        tables = []
        for path in (folder / name for name in names if not has_audio_suffix(name)):
            name = table_name(path).lower()
            is_list = path.suffix.lower() == ".txt" and (name == "metadata" or split_named(name))
            belongs_to_a_clip = name.removesuffix(".info") in stems or has_audio_suffix(name)
            if (is_table(path) or is_list) and not belongs_to_a_clip:
                tables.append(path)
        if VALIDATED in names and not _has_rows(folder / "train.tsv"):
            return [folder / VALIDATED]  # a small Common Voice release has no splits
        if spontaneous := [path for path in tables if is_spontaneous(path.name)]:
            return spontaneous  # the other table lists the clips that listeners reported
        return without_repeats([path for path in tables if path.name not in _BOOKKEEPING])

    def _read_tables(self, tables: list[Path], split: str) -> bool:
        found = False
        for path, named in self._selected({path: table_name(path) for path in tables}, split):
            try:
                part = read_file(path, self._options)
                self._add(part, named)
                found |= bool(part.rows)
            except NotACorpus as fault:
                if named != split and is_table(path):  # a broken train.csv is not to be passed over
                    raise
                self._faults.append(fault)
                self._unread.append(path)
        return found

    def _add_validated(self, folder: Path, tables: list[Path]) -> None:
        """Add clips from Common Voice's validated.tsv, if it was skipped and train.tsv was read."""
        train, validated = folder / "train.tsv", folder / VALIDATED
        if train in tables and train not in self._unread and validated in self._unread:
            self._unread.remove(validated)
            self._corpus.extend(more_validated(folder, self._options))

    def _selected(self, names: dict[Path, str], split: str) -> list[tuple[Path, str]]:
        """Return the paths to read, with their splits. A parent folder's split overrides names."""
        splits = {str(path): split or split_named(name) for path, name in names.items()}
        chosen = set(select_splits(splits, self._options.split))
        self._unread += [path for path in names if str(path) not in chosen]
        return [(path, splits[str(path)]) for path in names if str(path) in chosen]

    def _add(self, part: Corpus, split: str) -> None:
        require_rows(part)
        self._corpus.extend(part, split)

    def _read_annotated(self) -> None:
        """Read annotation files, except for recordings in a table or with a plainer transcript."""
        listed = {row.clip.recording.path for row in self._corpus.rows}
        for files, split in self._loose:
            plain = {f.name.partition(".")[0].lower() for f in files if is_transcript(f)}
            paths = [
                f
                for f in files
                if is_annotations(f) and f.name.partition(".")[0].lower() not in plain
            ]
            if paths and not (listed and self._is_beside(files, listed)):
                part = read_annotated(paths, "", self._options)
                part.rows = [row for row in part.rows if row.clip.recording.path not in listed]
                self._annotated.extend(part, split)
        if not self._corpus.rows:
            require_rows(self._annotated)

    def _is_beside(self, files: list[Path], recordings: set[str]) -> bool:
        return any(os.path.join(os.path.realpath(f.parent), f.name) in recordings for f in files)

    def _read_loose(self) -> Corpus:
        """Read the audio folders that no table uses. If there are several, each is a speaker."""
        corpus = self._annotated
        annotated = {os.path.splitext(row.clip.recording.path)[0] for row in corpus.rows}
        loose = [(_without(files, annotated), split) for files, split in self._loose]
        loose = [(f, s) for f, s in loose if any(has_audio_suffix(file.name) for file in f)]
        used = {os.path.dirname(row.clip.recording.path) for row in self._corpus.rows if loose}
        loose = [(f, s) for f, s in loose if os.path.realpath(f[0].parent) not in used]
        owners = [files[0].parent.relative_to(self._top).parts for files, _ in loose]
        speakers = ["_".join(p for p in parts if not split_named(p)) for parts in owners]
        if len(set(speakers)) < 2:
            speakers = [""] * len(loose)
        for (files, split), speaker in zip(loose, speakers, strict=True):
            corpus.extend(read_beside(files, speaker, self._options), split)
        if not {row.speaker for row in corpus.rows}.isdisjoint(filter(None, speakers)):
            corpus.notes.append(f"Each folder of audio in {self._top} counts as a speaker.")
        return corpus

    def _nothing_found(self, has_audio: bool) -> UserError:
        if self._faults:
            return self._faults[0]
        found = "audio but no transcripts" if has_audio else "no corpus"
        return UserError(
            f"{self._top} holds {found}. It needs a table, a wav.scp, or a .txt, subtitles or "
            "annotations beside each audio file; docs/data.md lists the forms."
        )


def require_rows(part: Corpus) -> None:
    """Raise `UserError` if all of a part's rows were rejected. An empty part is accepted."""
    if part.rejections and not part.rows:
        file, line, reason = part.rejections[0]
        raise UserError(f"{file} lists no clip that can be used. Line {line}: {reason}")


def _without(files: list[Path], recordings: set[str]) -> list[Path]:
    """Return one folder's files except `recordings`, which are paths without their suffixes."""
    if not (files and recordings):
        return files
    folder = os.path.realpath(files[0].parent)
    return [file for file in files if os.path.join(folder, file.stem) not in recordings]


def _has_rows(table: Path) -> bool:
    if not table.is_file():
        return False
    with open(table, "rb") as lines:
        return bool(lines.readline() and lines.readline().strip())
