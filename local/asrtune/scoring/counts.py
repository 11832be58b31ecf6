"""Word and character errors of hypotheses against references."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from asrtune.scoring.normalise import is_unspaced, normalise, split_words

Metric = Literal["wer", "cer"]
Numbers = NDArray[np.int64]


class Counts(NamedTuple):
    words: int = 0
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    characters: int = 0
    character_errors: int = 0

    def errors_and_length(self, metric: Metric) -> tuple[int, int]:
        if metric == "cer":
            return self.character_errors, self.characters
        return self.substitutions + self.deletions + self.insertions, self.words

    def rate(self, metric: Metric) -> float:
        """In percent. Against empty references, every inserted unit counts as 100."""
        errors, length = self.errors_and_length(metric)
        return 100 * errors / max(length, 1)

    def as_dict(self) -> dict[str, Any]:
        rates = {"wer": round(self.rate("wer"), 4), "cer": round(self.rate("cer"), 4)}
        return rates | self._asdict()


class Pair(NamedTuple):
    """One utterance's texts, normalised."""

    id: str
    reference: str
    hypothesis: str


@dataclass(frozen=True)
class Score:
    pairs: list[Pair]  # in the order of the references
    counts: Numbers  # a row of `Counts` for each
    unspaced: NDArray[np.bool_]  # for each, whether its language is written without spaces
    missing: list[str]  # ids that had no hypothesis

    @property
    def metric(self) -> Metric:
        """The one that this text is judged by. Among other scripts, unspaced letters are words."""
        return "cer" if len(self.unspaced) and self.unspaced.all() else "wer"

    @property
    def total(self) -> Counts:
        return Counts(*self.counts.sum(axis=0).tolist())

    @property
    def error_rate(self) -> float:
        return self.total.rate(self.metric)

    def errors_and_lengths(self, metric: Metric) -> Numbers:
        """Two rows, with a column for each utterance."""
        return np.array(Counts(*self.counts.T).errors_and_length(metric))

    def part(self, members: Sequence[int]) -> "Score":
        pairs = [self.pairs[n] for n in members]
        missing = sorted({pair.id for pair in pairs}.intersection(self.missing))
        return Score(pairs, self.counts[members], self.unspaced[members], missing)

    def as_dict(self) -> dict[str, Any]:
        about = {"metric": self.metric, "utterances": len(self.pairs), "missing": self.missing}
        return self.total.as_dict() | about


def score(
    references: Mapping[str, str],
    hypotheses: Mapping[str, str],
    lang: str | Mapping[str, str],
    normaliser: Callable[[str, str], str] = normalise,
) -> Score:
    """Score every reference, in one language or each in its own. No hypothesis is an empty one."""
    langs = [lang] * len(references) if isinstance(lang, str) else [lang[key] for key in references]
    pairs, by_lang = [], defaultdict(list)
    for (key, text), code in zip(references.items(), langs, strict=True):
        pairs.append(Pair(key, normaliser(text, code), normaliser(hypotheses.get(key, ""), code)))
        by_lang[code].append(pairs[-1].reference)
    verdicts = {code: is_unspaced(texts) for code, texts in by_lang.items()}
    unspaced = [verdicts[code] for code in langs]
    counts = np.array(list(map(_count, pairs, unspaced)), np.int64).reshape(-1, len(Counts._fields))
    missing = [key for key in references if key not in hypotheses]
    return Score(pairs, counts, np.array(unspaced, bool), missing)


def _count(pair: Pair, unspaced: bool) -> tuple[int, ...]:
    _, reference, hypothesis = pair
    words = split_words(reference)
    edits = [edit[0] for edit in Levenshtein.editops(words, split_words(hypothesis)).as_list()]
    if unspaced:
        reference, hypothesis = reference.replace(" ", ""), hypothesis.replace(" ", "")
    kinds = edits.count("replace"), edits.count("delete"), edits.count("insert")
    return len(words), *kinds, len(reference), Levenshtein.distance(reference, hypothesis)
