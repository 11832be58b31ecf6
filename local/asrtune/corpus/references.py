"""Read references and hypotheses for scoring, with clip metadata from the tables beside them."""

import sys
from pathlib import Path

from asrtune.corpus.kaldi import read_entries, read_optional
from asrtune.corpus.transcript_files import Form, Transcripts, read_transcript_file
from asrtune.errors import UserError
from asrtune.language import named
from asrtune.progress import some_of
from asrtune.scoring.evaluation import References
from asrtune.scoring.summary import name_missing

TABLES = ("text", "utt2lang", "utt2spk", "utt2dur", "utt2source")


class ReferenceFile:
    def __init__(
        self, path: Path, lang: str, encoding: str = "utf-8", form: Form | None = None
    ) -> None:
        """Read `path`. Every utterance is in `lang`, unless an utt2lang beside it has several."""
        self._path, self._encoding, self._form = path, encoding, form
        self._read = read_transcript_file(path, encoding, form)
        if not self._read.has_ids:  # an empty line is not an utterance
            filled = {key: text for key, text in self._read.texts.items() if text.strip()}
            self._read = self._read._replace(texts=filled)
        if not self._read.texts:
            raise UserError(f"{path} has no transcripts.")
        self.references = self._with_tables(lang)

    def hypotheses(self, path: Path) -> dict[str, str]:
        """Read hypotheses, keyed like the references. Warn about ids that do not match."""
        ref_texts = self._read.texts
        hyps = read_transcript_file(path, self._encoding, self._form, self._read)
        if not (hyps.has_ids and self._read.has_ids):
            return self._by_line(path, hyps)
        extra = [key for key in hyps.texts if key not in ref_texts]
        if extra and len(extra) == len(hyps.texts):
            raise UserError(
                f"No id of {path}, such as {extra[0]!r}, is in {self._path}, which has "
                f"{next(iter(ref_texts))!r}. Make the ids agree, or give --format lines for none."
            )
        if missing := [key for key in ref_texts if key not in hyps.texts]:
            print(f"warning: {path}: {name_missing(missing)}", file=sys.stderr)
        if extra:
            unmatched = f"{len(extra)} without a reference: {some_of(extra)}"
            print(f"warning: {path}: {unmatched}", file=sys.stderr)
        return hyps.texts

    def _by_line(self, path: Path, hyps: Transcripts) -> dict[str, str]:
        """Pair texts by line number, or else in order, skipping empty lines if necessary."""
        ref_texts = self._read.texts
        filled = {key: text for key, text in hyps.texts.items() if text.strip()}
        if hyps.has_ids != self._read.has_ids and max(len(ref_texts), len(filled)) > 1:
            named, bare = (path, self._path) if hyps.has_ids else (self._path, path)
            raise UserError(f"{named} has ids, and {bare} has none. Give both ids, or neither.")
        if filled.keys() <= ref_texts.keys() <= hyps.texts.keys():
            return hyps.texts
        for texts in (hyps.texts, filled):
            if len(texts) == len(ref_texts):
                return dict(zip(ref_texts, texts.values(), strict=True))
        raise UserError(
            f"{self._path} has {len(ref_texts)} lines of text, and {path} has {len(filled)}. "
            "Without ids, each reference needs its own line, even an empty one."
        )

    def _with_tables(self, lang: str) -> References:
        texts, path = self._read.texts, self._path.absolute()
        langs, speakers, durations, sources = (
            {key: value for key, value in table.items() if key in texts and value}
            for table in (read_optional(path.parent / name, self._encoding) for name in TABLES[1:])
        )
        codes = {name: named(name) for name in set(langs.values())}
        codes = codes if len(codes) > 1 else {}
        try:
            seconds = {key: float(value) for key, value in durations.items()}
        except ValueError as error:
            raise UserError(f"{path.with_name('utt2dur')}: {error}") from None
        return References(
            texts=texts,
            langs={key: codes.get(langs.get(key, "")) or lang for key in texts},
            speakers={k: v for k, v in (self._read.speakers or speakers).items() if v != k},
            seconds=seconds,
            recordings={key: source.split()[0] for key, source in sources.items()},
        )


def read_prepared(folder: Path) -> References:
    """Read the references of a set in data/, taking its languages from its utt2lang."""
    lang = next(read_entries(folder / "utt2lang")).value
    return ReferenceFile(folder / "text", lang, form="kaldi").references
