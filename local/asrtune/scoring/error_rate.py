"""Counting the word and character errors of hypotheses against references."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

from asrtune.scoring.normalise import is_unspaced, splitter
from asrtune.scoring.normalisers import BASIC, Normaliser

Metric = Literal["wer", "cer"]
Numbers = NDArray[np.int64]

_UNSETTLED_WORD_BREAKS = ("ko",)  # they have spaces, but writers do not agree where
_NEW_FROM_WER = 80  # near 100, a word error rate hardly moves, whatever is written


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
        """Return the error rate in percent. With empty references, each insertion adds 100."""
        errors, length = self.errors_and_length(metric)
        return 100 * errors / max(length, 1)

    def as_dict(self) -> dict[str, Any]:
        rates = {"wer": round(self.rate("wer"), 4), "cer": round(self.rate("cer"), 4)}
        return rates | self._asdict()


class Pair(NamedTuple):
    """One utterance's normalised reference and hypothesis."""

    id: str
    reference: str
    hypothesis: str


@dataclass(frozen=True)
class Score:
    """One system's error counts on a set of utterances."""

    pairs: list[Pair]  # in the order of the references
    counts: Numbers  # a row of `Counts` for each pair
    unspaced: NDArray[np.bool_]  # for each pair, whether its language is written without spaces
    langs: NDArray[np.str_]
    missing: list[str]  # ids that had no hypothesis
    new_languages: Collection[str] = ()  # languages that are new to the base model

    @property
    def metric(self) -> Metric:
        """Return "cer" if every language is new or lacks settled word breaks, else "wer".

        In a set that mixes scripts, each letter of an unspaced script counts as a word.
        """
        named = np.isin(self.langs, [*self.new_languages, *_UNSETTLED_WORD_BREAKS])
        return "cer" if len(named) and (self.unspaced | named).all() else "wer"

    @property
    def total(self) -> Counts:
        return Counts(*self.counts.sum(axis=0).tolist())

    @property
    def error_rate(self) -> float:
        return self.total.rate(self.metric)

    def errors_and_lengths(self, metric: Metric) -> Numbers:
        """Return a row of errors and a row of reference lengths, with a column per utterance."""
        return np.array(Counts(*self.counts.T).errors_and_length(metric))

    def part(self, members: Sequence[int]) -> "Score":
        pairs = [self.pairs[n] for n in members]
        missing = sorted({pair.id for pair in pairs}.intersection(self.missing))
        rows = self.counts[members], self.unspaced[members], self.langs[members]
        return Score(pairs, *rows, missing, self.new_languages)

    def with_new_languages(self, langs: Collection[str]) -> "Score":
        return replace(self, new_languages=langs)

    def failed_languages(self) -> set[str]:
        """Return the languages whose WER is so high that they count as new to this model."""
        parts = {str(lang): self.counts[self.langs == lang] for lang in np.unique(self.langs)}
        rates = {lang: Counts(*part.sum(axis=0)).rate("wer") for lang, part in parts.items()}
        return {lang for lang, rate in rates.items() if rate >= _NEW_FROM_WER}

    def as_dict(self) -> dict[str, Any]:
        about = {"metric": self.metric, "utterances": len(self.pairs), "missing": self.missing}
        return self.total.as_dict() | about


def score(
    references: Mapping[str, str],
    hypotheses: Mapping[str, str],
    lang: str | Mapping[str, str],
    normaliser: Normaliser = BASIC,
) -> Score:
    """Score each reference, in one language or its own. A missing hypothesis counts as empty."""
    langs = [lang] * len(references) if isinstance(lang, str) else [lang[key] for key in references]
    refs = list(map(normaliser.apply, references.values(), langs))
    hyps = list(map(normaliser.apply, (hypotheses.get(key, "") for key in references), langs))
    if normaliser.reconcile:
        hyps = list(map(normaliser.reconcile, refs, hyps, langs))
    by_lang = defaultdict(list)
    for code, text in zip(langs, refs, strict=True):
        by_lang[code].append(text)
    verdicts = {code: is_unspaced(texts) for code, texts in by_lang.items()}
    unspaced = [verdicts[code] for code in langs]
    columns = [*_word_counts(refs, hyps), *_character_counts(refs, hyps, unspaced)]
    return Score(
        pairs=list(map(Pair._make, zip(references, refs, hyps, strict=True))),
        counts=np.array(columns, np.int64).T,
        unspaced=np.array(unspaced, bool),
        langs=np.array(langs, str),
        missing=[key for key in references if key not in hypotheses],
    )


def _word_counts(refs: list[str], hyps: list[str]) -> list[Numbers]:
    split, rows = splitter(refs + hyps), []
    for reference, hypothesis in zip(map(split, refs), map(split, hyps), strict=True):
        edits = Levenshtein.editops(reference, hypothesis).as_list()
        lost = [edit[0] for edit in edits].count("delete")
        rows.append((len(reference), len(hypothesis), len(edits), lost))
    words, written, errors, deletions = np.array(rows, np.int64).reshape(-1, 4).T
    insertions = deletions + written - words
    return [words, errors - deletions - insertions, deletions, insertions]


def _character_counts(refs: list[str], hyps: list[str], unspaced: list[bool]) -> list[Any]:
    if any(unspaced):
        refs, hyps = (
            [
                text.replace(" ", "") if bare else text
                for text, bare in zip(texts, unspaced, strict=True)
            ]
            for texts in (refs, hyps)
        )
    return [list(map(len, refs)), cpdist(refs, hyps, scorer=Levenshtein.distance, workers=-1)]
