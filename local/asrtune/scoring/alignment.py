"""Word alignments, the commonest confusions, and `trn` files for sclite."""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain, repeat, starmap
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

from asrtune.files import write_lines
from asrtune.scoring.error_rate import Pair, Score
from asrtune.scoring.normalise import split_words, splitter

Column = tuple[str, str]  # a word of the reference and one of the hypothesis; either may be empty
_COMMONEST = 20
_REACH_WORDS = 20
_KINDS = {"S": "substitutions", "D": "deletions", "I": "insertions"}
# sclite reads these as syntax, so they are written in their full-width forms.
_TRN_ESCAPES = {ord(sign): ord(sign) + 0xFEE0 for sign in "@(){}/;*\\"}


def align(ref: list[str], hyp: list[str], matches: bool = True) -> list[Column]:
    """Align reference and hypothesis words with the fewest edits. Ties pair similar words."""
    columns: list[Column] = []
    i = j = 0
    for block in Levenshtein.editops(ref, hyp).as_matching_blocks():  # the last one is empty
        a, b, size = block.a, block.b, block.size
        if a - i > b - j:
            columns += zip(ref[i:a], _spread(hyp[j:b], ref[i:a]), strict=True)
        elif b > j:
            columns += zip(_spread(ref[i:a], hyp[j:b]), hyp[j:b], strict=True)
        i, j = a + size, b + size
        if matches:
            columns += zip(ref[a:i], hyp[b:j], strict=True)
    return columns


def _spread(few: list[str], many: list[str]) -> list[str]:
    """Pad `few` with gaps, keeping its order, so each word faces its most similar in `many`."""
    if len(few) in (0, len(many)):
        return few or [""] * len(many)
    places, start = [""] * len(many), 0
    for n, word in enumerate(few):
        reach = many[start : len(many) - len(few) + n + 1][:_REACH_WORDS]
        likeness = list(map(Levenshtein.normalized_similarity, repeat(word), reach))
        start += likeness.index(max(likeness)) + 1
        places[start - 1] = word
    return places


def confusions(result: Score) -> dict[str, list[list[Any]]]:
    """Return the commonest errors of each kind, as their words and count, commonest first."""
    wrong = [pair for pair in result.pairs if pair.reference != pair.hypothesis]
    split = splitter(text for pair in wrong for text in pair[1:])
    errors = (align(split(ref), split(hyp), matches=False) for _, ref, hyp in wrong)
    counts = Counter(chain.from_iterable(errors))
    found: dict[str, list[list[Any]]] = {kind: [] for kind in _KINDS}
    for column, count in counts.most_common():
        if len(listed := found[mark(*column)]) < _COMMONEST:
            listed.append([*filter(None, column), count])
    return {_KINDS[kind]: listed for kind, listed in found.items()}


def write_alignments(folder: Path, result: Score, speakers: Mapping[str, str]) -> None:
    def trn(key: str, text: str) -> str:
        speaker = speakers.get(key, "all").replace("-", "_")
        words, name = " ".join(split_words(text)), f"{speaker}-{key}"
        return f"{words.translate(_TRN_ESCAPES)} ({name.translate(_TRN_ESCAPES)})"

    write_lines(folder / "ref.trn", (trn(pair.id, pair.reference) for pair in result.pairs))
    write_lines(folder / "hyp.trn", (trn(pair.id, pair.hypothesis) for pair in result.pairs))
    write_lines(folder / "alignment.txt", map(_aligned, result.pairs))


def _aligned(pair: Pair) -> str:
    columns = align(split_words(pair.reference), split_words(pair.hypothesis))
    ref, hyp, marks = zip(("REF:", "HYP:", "    "), *starmap(_cells, columns), strict=True)
    lines = (["id: ", pair.id], ref, hyp, marks)
    return "".join(" ".join(line).rstrip() + "\n" for line in lines)


@lru_cache(maxsize=100_000)
def _cells(ref: str, hyp: str) -> tuple[str, str, str]:
    width = max(_width(ref), _width(hyp), 1)

    def padded(word: str) -> str:
        return word + " " * (width - _width(word)) if word else "*" * width

    return padded(ref), padded(hyp), mark(ref, hyp).ljust(width)


def mark(ref: str, hyp: str) -> str:
    """Return an aligned pair's kind of error: S, D or I, or "" if the words match."""
    if ref == hyp:
        return ""
    return "S" if ref and hyp else "D" if ref else "I"


@lru_cache(maxsize=100_000)
def _width(word: str) -> int:
    """Return the width of a word in terminal cells."""
    visible = (c for c in word if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)
