"""How far a transcript agrees with what a model heard. Every score lies between 0 and 1."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from asrtune.scoring.normalise import normalise, split_words

_ORDER_WEIGHTS = {2: 0.25, 3: 0.5, 4: 0.25}
_EDGE_CHARACTERS = 10


class Agreement(NamedTuple):
    bleu: float
    rouge: float
    cer: float
    head_cer: float
    tail_cer: float


ERRORS = ("cer", "head_cer", "tail_cer")  # for these, less is better


def agreement(text: str, heard: str, lang: str) -> Agreement:
    said, heard = normalise(text, lang), normalise(heard, lang)
    bleu, rouge = _overlap(split_words(said), split_words(heard))
    said, heard, edge = said.replace(" ", ""), heard.replace(" ", ""), _EDGE_CHARACTERS
    edges = _cer(said[:edge], heard[:edge]), _cer(said[-edge:], heard[-edge:])
    return Agreement(bleu, rouge, _cer(said, heard), *edges)


def _cer(said: str, heard: str) -> float:
    return min(Levenshtein.distance(said, heard) / max(len(said), 1), 1.0)


def _overlap(said: Sequence[str], heard: Sequence[str]) -> tuple[float, float]:
    """BLEU and ROUGE-N. Orders longer than the text are left out, so any perfect match scores 1.

    In BLEU, the first order with no match counts as half a match, the next as a quarter, and so on.
    """
    if not set(said) & set(heard):
        return 0.0, 0.0
    weights = {n: weight for n, weight in _ORDER_WEIGHTS.items() if n <= len(said)} or {1: 1.0}
    total, log_precision, recall, pity = sum(weights.values()), 0.0, 0.0, 1.0
    for n, weight in weights.items():
        wanted, written = _ngrams(said, n), _ngrams(heard, n)
        matches = (wanted & written).total()
        pity /= 1 if matches else 2
        log_precision += weight / total * math.log((matches or pity) / max(written.total(), 1))
        recall += weight / total * matches / wanted.total()
    return math.exp(log_precision + min(1 - len(said) / len(heard), 0)), recall


def _ngrams(words: Sequence[str], order: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[n:] for n in range(order)), strict=False))
