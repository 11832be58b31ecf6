"""Readers for each supported corpus format. A reader returns `Row`s, and decodes no audio."""

from collections.abc import Sequence
from pathlib import Path

from asrtune.corpus.readers.fields import resolve_channels
from asrtune.corpus.readers.file import read_file
from asrtune.corpus.readers.folder import read_folder, require_rows
from asrtune.corpus.readers.hub import read_hub
from asrtune.corpus.readers.kaldi_folder import is_kaldi_folder
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.rows import Corpus, is_test
from asrtune.corpus.source import HUB, Source
from asrtune.errors import UserError
from asrtune.language import is_same


def read_corpus(sources: Sequence[tuple[Source, str]], lang: str, options: ReadOptions) -> Corpus:
    """Read and merge (source, split given for it or "") pairs. `lang` is the default language."""
    corpus = Corpus()
    for number, (source, given) in enumerate(sources):
        told = options._replace(lang=source.lang, default_lang=lang, split=given)
        part = _read(source.location, told)
        require_rows(part)
        if not part.rows:
            why = "".join(
                f" that can be used. Line {x.line}: {x.reason}" for x in part.left_out[:1]
            )
            raise UserError(f"{source.location} lists no clips{why}.")
        resolve_channels(part)
        if options.prefers_test:
            part.rows = [row for row in part.rows if is_test(row.split)] or part.rows
        splits = _final_splits({row.split for row in part.rows}, given, alone=len(sources) == 1)
        langs = {code: code for code in {row.lang for row in part.rows}}
        langs |= {code: lang for code in langs if not code or is_same(code, lang)}
        for n, row in enumerate(part.rows):
            part.rows[n] = row._replace(
                split=splits[row.split], lang=langs[row.lang], source=number
            )
        corpus.extend(part)
    if lang not in (found := {row.lang for row in corpus.rows}):
        raise UserError(
            f"No clip is in --lang {lang}: the corpus says {', '.join(sorted(found))}. "
            f"Correct --lang, or overrule the corpus with --data {lang}=PATH."
        )
    return corpus


def _read(location: str, options: ReadOptions) -> Corpus:
    if location.startswith(HUB):
        return read_hub(location, options)
    path = Path(location)
    if path.name in ("wav.scp", "text", "segments") and is_kaldi_folder(path.parent):
        path = path.parent
    if path.is_dir():
        return read_folder(path, options)
    if not path.exists():
        raise UserError(f"{path} does not exist. A data set on the hub is written {HUB}NAME.")
    return read_file(path, options)


def _final_splits(named: set[str], given: str, alone: bool) -> dict[str, str]:
    """Rename splits: a sole corpus's only split to "" (split anew), a lone test set to `test`."""
    if given or (alone and len(named) == 1):
        return dict.fromkeys(named, given)
    tests = list(filter(is_test, named))
    return {name: "test" if [name] == tests else name for name in named}
