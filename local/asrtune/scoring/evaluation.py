"""Computing the statistics of systems on one test set, as they are stored in results.json."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from asrtune.scoring.alignment import confusions, write_alignments
from asrtune.scoring.bootstrap import group_numbers, interval, paired_gain
from asrtune.scoring.error_rate import Metric, Numbers, Score, score
from asrtune.scoring.normalisers import RAW, Normaliser

_METRICS: tuple[Metric, ...] = ("wer", "cer")
_BAND_EDGES_SECONDS = (2, 5, 10, 20, 30)
_BANDS = ("0-2 s", "2-5 s", "5-10 s", "10-20 s", "20-30 s", "over 30 s")
_LEAST_ERRORS, _LEAST_SHARE = 8, 0.25  # each system's character errors: count and share
_MOST_DISAGREEMENT = 0.25  # between hypotheses, as a share of those errors and twice their length


@dataclass(frozen=True)
class References:
    """A test set's texts and metadata, by utterance id. The last three may be incomplete."""

    texts: Mapping[str, str]
    langs: Mapping[str, str]
    speakers: Mapping[str, str] = field(default_factory=dict)
    seconds: Mapping[str, float] = field(default_factory=dict)
    recordings: Mapping[str, str] = field(default_factory=dict)

    def only(self, ids: Collection[str]) -> "References":
        return replace(self, texts={key: text for key, text in self.texts.items() if key in ids})

    def resampled(self, result: Score) -> tuple[str, Numbers | None]:
        """Return the bootstrap's unit and groups: speakers if enough, else recordings or clips."""
        for unit, labels in (("speaker", self.speakers), ("recording", self.recordings)):
            if (groups := group_numbers(result, labels)) is not None:
                return unit, groups
        return "clip", None

    @cached_property
    def groups(self) -> dict[str, dict[str, list[int]]]:
        """Return the utterance indices of each group, by speaker, by language and by duration."""
        bands = {key: bisect_right(_BAND_EDGES_SECONDS, s) for key, s in self.seconds.items()}
        return {
            "speaker": self._grouped(self.speakers),
            "language": self._grouped(self.langs),
            "duration": {_BANDS[band]: members for band, members in self._grouped(bands).items()},
        }

    def _grouped(self, labels: Mapping[str, Any]) -> dict[Any, list[int]]:
        members = defaultdict(list)
        for n, key in enumerate(self.texts):
            if key in labels:
                members[labels[key]].append(n)
        return dict(sorted(members.items()))


def score_systems(
    references: References,
    systems: Mapping[str, Mapping[str, str]],
    normaliser: Normaliser,
    new_languages: Collection[str] | None = None,
) -> dict[str, Score]:
    """Score each system. Without validation's `new_languages`, the first's errors decide them."""
    scores = {
        name: score(references.texts, texts, references.langs, normaliser)
        for name, texts in systems.items()
    }
    if new_languages is None:
        new_languages = next(iter(scores.values())).failed_languages()
    return {name: result.with_new_languages(new_languages) for name, result in scores.items()}


def evaluate(
    references: References,
    systems: Mapping[str, Mapping[str, str]],
    normaliser: Normaliser,
    seen: Collection[str] = (),
    folders: Mapping[str, Path] | None = None,
    new_languages: Collection[str] | None = None,
) -> dict[str, Any]:
    """Return the results of each system, and the gain of the second system over the first.

    `seen` has the ids whose sentences were trained on; the others are then also scored alone.
    Alignments are written to `folders`.
    """
    scores = score_systems(references, systems, normaliser, new_languages)
    results = _rates_and_gain(references, scores)
    for name, result in scores.items():
        results[name] |= details(references, result, systems[name], normaliser)
    for name, folder in (folders or {}).items():
        write_alignments(folder, scores[name], references.speakers)
    if len(scores) > 1:
        first, second, *_ = scores
        raw = [results[name]["raw"][scores[first].metric] for name in (first, second)]
        results["style_gain"] = round(raw[0] - raw[1] - results["gain"]["points"], 4)
        results["doubtful"] = doubtful(scores[first], scores[second])
    unseen = [n for n, key in enumerate(references.texts) if key not in seen]
    if 0 < len(unseen) < len(references.texts):
        parts = {name: result.part(unseen) for name, result in scores.items()}
        results["unseen"] = _rates_and_gain(references, parts)
    return results


def rates(references: References, result: Score) -> dict[str, Any]:
    """Return the counts and the rates, with their intervals and the unit that was resampled."""
    unit, groups = references.resampled(result)
    voices = {references.speakers.get(pair.id) for pair in result.pairs}
    resampled = {
        "unit": unit,
        "count": len(result.pairs) if groups is None else int(groups.max()) + 1,
        "speakers": None if None in voices else len(voices),
    }
    ends = {metric: list(interval(result, metric, groups)) for metric in _METRICS}
    return result.as_dict() | {"interval": ends, "resampled": resampled}


def _rates_and_gain(references: References, scores: Mapping[str, Score]) -> dict[str, Any]:
    first, *others = scores.values()
    results = {name: rates(references, result) for name, result in scores.items()}
    if others:
        groups = references.resampled(first)[1]
        gains = {m: paired_gain(first, others[0], m, groups)._asdict() for m in _METRICS}
        results |= {"gain": gains[first.metric], "wer_gain": gains["wer"], "cer_gain": gains["cer"]}
    return results


def details(
    references: References, result: Score, hypotheses: Mapping[str, str], normaliser: Normaliser
) -> dict[str, Any]:
    """Return a system's raw scores, its scores by group, and its commonest confusions."""
    return {
        "normaliser": normaliser.name,
        "raw": score(references.texts, hypotheses, references.langs, RAW).total.as_dict(),
        "by": {
            way: {name: _brief(result.part(members)) for name, members in groups.items()}
            for way, groups in references.groups.items()
        },
        "confusions": confusions(result),
    }


def _brief(result: Score) -> dict[str, Any]:
    whole = result.as_dict()
    return {key: whole[key] for key in ("wer", "cer", "metric", "utterances", "words")}


def doubtful(first: Score, second: Score) -> list[str]:
    """Return the ids where both systems agree but the reference differs, most doubtful first.

    Errors are counted in characters, so that differences of spelling weigh little.
    """
    (mine, lengths), (theirs, _) = (result.errors_and_lengths("cer") for result in (first, second))
    errors = np.minimum(mine, theirs)
    suspects = np.flatnonzero(errors >= np.maximum(_LEAST_ERRORS, _LEAST_SHARE * lengths))
    ranked = sorted(suspects.tolist(), key=lambda n: -errors[n])
    texts = ((n, first.pairs[n].hypothesis, second.pairs[n].hypothesis) for n in ranked)
    return [
        first.pairs[n].id
        for n, one, other in texts
        if Levenshtein.distance(one, other) <= _MOST_DISAGREEMENT * min(errors[n], 2 * len(one))
    ]
