"""Read Common Voice and MLS, whose layouts carry information that their tables lack."""

from collections.abc import Sequence
from pathlib import Path

from asrtune.corpus.annotations.tiers import without_marks
from asrtune.corpus.kaldi import read_entries
from asrtune.corpus.readers.delimited import read_delimited
from asrtune.corpus.readers.fields import Fields, make_row
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.rows import Corpus, LeftOut, Rejection

VALIDATED = "validated.tsv"
_MLS_TRANSCRIPTS = "transcripts.txt"


def more_validated(folder: Path, options: ReadOptions) -> Corpus:
    """Return Common Voice's validated clips that are in no split, and are safe to train on.

    Its train.tsv has one reading of each sentence, which is often a small part of those validated.
    As in its own splits, two prompts that differ in punctuation are two sentences.
    """

    def rows(*names: str) -> Corpus:
        corpus = Corpus()
        for table in filter(Path.is_file, (folder / name for name in names)):
            corpus.extend(read_delimited(table, options))
        return corpus

    held = rows("dev.tsv", "test.tsv").rows
    speakers = {row.speaker for row in held} - {""}
    sentences = {row.text.casefold() for row in held}
    placed = {row.clip for row in held + rows("train.tsv").rows}
    validated = rows(VALIDATED)
    more = Corpus(left_out=validated.rejections)  # a user may have deleted audio to save space
    for row in (row for row in validated.rows if row.clip not in placed):
        if row.speaker in speakers or row.text.casefold() in sentences:
            reason = "shares a speaker or a sentence with dev.tsv or test.tsv"
            more.left_out.append(Rejection(row.file, row.line, reason))
        else:
            more.rows.append(row._replace(split="train"))
    if more.rows or more.left_out:
        more.notes.append(
            f"{folder / VALIDATED} adds {len(more.rows)} clips to training, and "
            f"{len(more.left_out)} more are not used."
        )
    return more


def is_spontaneous(name: str) -> bool:
    """Return whether a file name is that of a Common Voice Spontaneous Speech table."""
    return name.startswith("ss-corpus-") and name.endswith(".tsv")


def spontaneous_fields(fields: Fields) -> Fields:
    """Adapt a Spontaneous Speech row. A blank split is not validated, but `unassigned` is."""
    if not fields.get("split"):
        raise LeftOut("not validated")
    split = "train" if fields["split"].lower() == "unassigned" else fields["split"]
    # The language is dropped: it is given by name, and small languages' names are often unlisted.
    return {**fields, "text": without_marks(fields["text"]), "split": split, "lang": ""}


def is_mls(folder: Path, names: Sequence[str]) -> bool:
    return _MLS_TRANSCRIPTS in names and (folder / "audio").is_dir()


def read_mls(folder: Path, options: ReadOptions) -> Corpus:
    """Read one split of Multilingual LibriSpeech, whose ids are SPEAKER_BOOK_NUMBER."""
    corpus, listing = Corpus(), folder / _MLS_TRANSCRIPTS
    for name, text, line in read_entries(listing, options.encoding):
        with corpus.rejecting(listing, line):
            speaker, book, *_ = *name.split("_"), ""
            recording = options.finder.recording(str(folder / "audio" / speaker / book), name)
            fields = {"id": name, "text": text, "speaker": speaker}
            corpus.rows.append(make_row(listing, line, recording, fields, options))
    return corpus
