"""Word and character errors of hypotheses against references."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rapidfuzz.distance import Levenshtein

from asrtune.scoring.normalise import is_unspaced, normalise, split_words

Metric = Literal["wer", "cer"]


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


@dataclass(frozen=True)
class Score:
    utterances: list[Counts]  # in the order of the references
    missing: list[str]  # ids that had no hypothesis
    metric: Metric  # the one that this text is judged by

    @property
    def total(self) -> Counts:
        return Counts(*map(sum, zip(*self.utterances, strict=True)))

    @property
    def error_rate(self) -> float:
        return self.total.rate(self.metric)

    def as_dict(self) -> dict[str, Any]:
        total = self.total
        return {
            "wer": round(total.rate("wer"), 4),
            "cer": round(total.rate("cer"), 4),
            "metric": self.metric,
            **total._asdict(),
            "utterances": len(self.utterances),
            "missing": self.missing,
        }


def score(references: Mapping[str, str], hypotheses: Mapping[str, str], lang: str) -> Score:
    """Score every reference. One that has no hypothesis counts as deleted."""
    clean = {key: normalise(text, lang) for key, text in references.items()}
    unspaced = is_unspaced(clean.values())
    return Score(
        utterances=[
            _count(text, normalise(hypotheses.get(key, ""), lang), unspaced)
            for key, text in clean.items()
        ],
        missing=[key for key in references if key not in hypotheses],
        metric="cer" if unspaced else "wer",
    )


def _count(reference: str, hypothesis: str, unspaced: bool) -> Counts:
    words = split_words(reference)
    edits = Counter(edit.tag for edit in Levenshtein.editops(words, split_words(hypothesis)))
    if unspaced:
        reference, hypothesis = reference.replace(" ", ""), hypothesis.replace(" ", "")
    return Counts(
        words=len(words),
        substitutions=edits["replace"],
        deletions=edits["delete"],
        insertions=edits["insert"],
        characters=len(reference),
        character_errors=Levenshtein.distance(reference, hypothesis),
    )
