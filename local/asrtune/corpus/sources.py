"""Which reader a path needs."""

from dataclasses import replace
from pathlib import Path

from asrtune.corpus import table
from asrtune.corpus.kaldi import read_kaldi_folder
from asrtune.corpus.rows import Corpus, ReadOptions, split_named
from asrtune.errors import UserError


def read_corpus(sources: list[tuple[Path, str | None]], options: ReadOptions) -> Corpus:
    """Read each path. A split given beside it outranks any that the corpus itself names."""
    corpus = Corpus()
    for source, given in sources:
        for path, named in _parts(source):
            part = (read_kaldi_folder if path.is_dir() else table.read_table)(path, options)
            if not part.rows and (part.rejections or named is None):  # an empty dev set is ordinary
                why = "".join(f" Line {r.line}: {r.reason}" for r in part.rejections[:1])
                raise UserError(f"{path} lists no clip that can be used.{why}")
            corpus.rows += [replace(row, split=given or row.split or named) for row in part.rows]
            corpus.rejections += part.rejections
    return corpus


def _parts(source: Path) -> list[tuple[Path, str | None]]:
    """The tables and Kaldi folders that make up a corpus, with the split that each is named for."""
    if source.is_file() or _is_kaldi(source):
        return [(source, None)]
    if not source.is_dir():
        raise UserError(f"{source} does not exist.")
    inside = [
        path
        for path in sorted(source.iterdir())
        if not path.name.startswith(".")
        and (_is_kaldi(path) or path.suffix.lower() in table.SUFFIXES)
    ]
    splits = [(path, split_named(path.stem)) for path in inside if split_named(path.stem)]
    if any(split == "train" for _, split in splits):
        return splits
    if len(inside) == 1:
        return [(inside[0], None)]
    found = f"holds {', '.join(path.name for path in inside)}" if inside else "holds no corpus"
    raise UserError(
        f"{source} {found}. Name one table, one Kaldi folder (with wav.scp and text), "
        "or a folder of those named train, valid and test."
    )


def _is_kaldi(path: Path) -> bool:
    return path.is_dir() and (path / "wav.scp").is_file()
