"""Computing, writing and reading quality.tsv: the scores of every training clip, worst first."""

import csv
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from asrtune.corpus.datadir import Utterance
from asrtune.decoding.cache import DecodeCache
from asrtune.files import atomically
from asrtune.models.hypothesis import Hypothesis
from asrtune.scoring.normalise import normalise, split_words

_ORDER_WEIGHTS = {2: 0.25, 3: 0.5, 4: 0.25}
_EDGE_CHARACTERS = 10
_WORDS = ("id", "detected", "text", "heard")  # the columns that hold no numbers
_DIGITS = 4
_FORMULA_STARTS = tuple("=+-@'")

Row = dict[str, str]


class Agreement(NamedTuple):
    bleu: float
    rouge: float
    cer: float
    head_cer: float
    tail_cer: float


SCORES = (*Agreement._fields, "language")
ERRORS = ("cer", "head_cer", "tail_cer")  # for these, lower is better


def agreement(text: str, hyp: str, lang: str) -> Agreement:
    ref, hyp = normalise(text, lang), normalise(hyp, lang)
    bleu, rouge = _overlap(split_words(ref), split_words(hyp))
    ref, hyp, edge = ref.replace(" ", ""), hyp.replace(" ", ""), _EDGE_CHARACTERS
    edges = _cer(ref[:edge], hyp[:edge]), _cer(ref[-edge:], hyp[-edge:])
    return Agreement(bleu, rouge, _cer(ref, hyp), *edges)


def _cer(ref: str, hyp: str) -> float:
    return min(Levenshtein.distance(ref, hyp) / max(len(ref), 1), 1.0)


def _overlap(ref: Sequence[str], hyp: Sequence[str]) -> tuple[float, float]:
    """Return BLEU and ROUGE-N. Orders longer than `ref` are skipped, so a perfect match scores 1.

    In BLEU, the first order with no match counts as half a match, the next as a quarter, and so on.
    """
    if not set(ref) & set(hyp):
        return 0.0, 0.0
    weights = {n: weight for n, weight in _ORDER_WEIGHTS.items() if n <= len(ref)} or {1: 1.0}
    total, log_precision, recall, smoothing = sum(weights.values()), 0.0, 0.0, 1.0
    for n, weight in weights.items():
        wanted, written = _ngrams(ref, n), _ngrams(hyp, n)
        matches = (wanted & written).total()
        smoothing /= 1 if matches else 2
        log_precision += weight / total * math.log((matches or smoothing) / max(written.total(), 1))
        recall += weight / total * matches / wanted.total()
    return math.exp(log_precision + min(1 - len(ref) / len(hyp), 0)), recall


def _ngrams(words: Sequence[str], order: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[n:] for n in range(order)), strict=False))


def write_table(path: Path, clips: Sequence[Utterance], caches: Sequence[DecodeCache]) -> None:
    rows = [_row(clip, [decode_cache[clip] for decode_cache in caches]) for clip in clips]
    rows.sort(key=lambda row: -float(row["cer"]))
    with atomically(path) as partial, open(partial, "w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]), delimiter="\t", lineterminator="\n")
        table.writeheader()
        table.writerows(rows)


def read_table(path: Path) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    with open(path, encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            yield row | {name: row[name].removeprefix("'") for name in _WORDS}


def numbers_of(row: Row) -> dict[str, float]:
    return {name: float(cell) for name, cell in row.items() if cell and name not in _WORDS}


def _row(clip: Utterance, hypotheses: Sequence[Hypothesis]) -> Row:
    """Build a clip's row from each score's best over the models. `cer_2` is model 2's own CER."""
    found = [agreement(clip.text, transcript.text, clip.lang) for transcript in hypotheses]
    scores: dict[str, float | None] = {
        name: (min if name in ERRORS else max)(getattr(one, name) for one in found)
        for name in Agreement._fields
    }
    identified = max(hypotheses, key=lambda t: -1 if t.language_share is None else t.language_share)
    scores["language"] = identified.language_share
    for number, one in enumerate(found if len(found) > 1 else [], 1):
        scores |= {f"{name}_{number}": value for name, value in one._asdict().items()}
    nearest = hypotheses[min(range(len(found)), key=lambda n: found[n].cer)]
    numbers = {k: "" if v is None else f"{v:.{_DIGITS}f}" for k, v in scores.items()}
    words = {"detected": identified.detected, "text": clip.text, "heard": nearest.text}
    return {"id": _as_text(clip.id), **numbers, **{k: _as_text(v) for k, v in words.items()}}


def _as_text(cell: str) -> str:
    """Prefix a quote where needed, so that no spreadsheet reads the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
