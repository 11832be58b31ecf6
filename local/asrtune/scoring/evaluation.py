"""All that is said of systems on one test set: the objects of results.json."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from asrtune.scoring.alignment import confusions, write_alignments
from asrtune.scoring.bootstrap import interval, paired_gain
from asrtune.scoring.counts import Metric, Score, score
from asrtune.scoring.normalise import as_written
from asrtune.scoring.normalisers import Normaliser

_BAND_EDGES_SECONDS = (2, 5, 10, 20, 30)
_BANDS = ("0-2 s", "2-5 s", "5-10 s", "10-20 s", "20-30 s", "over 30 s")


@dataclass(frozen=True)
class References:
    """Each mapping is by utterance id. The last two have only what is known."""

    texts: Mapping[str, str]
    langs: Mapping[str, str]
    speakers: Mapping[str, str] = field(default_factory=dict)
    seconds: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def groups(self) -> dict[str, dict[str, list[int]]]:
        """For each way to group the utterances, the positions of each group's members."""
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


def evaluate(
    references: References,
    systems: Mapping[str, Mapping[str, str]],
    normaliser: Normaliser,
    seen: Collection[str] = (),
    folders: Mapping[str, Path] | None = None,
) -> dict[str, Any]:
    """An object for each system's hypotheses, and the gain of the second over the first.

    `seen` has the ids whose sentences were trained on; the others are then also scored alone.
    Alignments are written to `folders`.
    """
    scores = {
        name: score(references.texts, texts, references.langs, normaliser.apply)
        for name, texts in systems.items()
    }
    results = {
        name: _describe(references, scores[name], systems[name], normaliser) for name in scores
    }
    for name, folder in (folders or {}).items():
        write_alignments(folder, scores[name], references.speakers)
    results |= _gain(list(scores.values()))
    unseen = [n for n, key in enumerate(references.texts) if key not in seen]
    if 0 < len(unseen) < len(references.texts):
        parts = {name: result.part(unseen) for name, result in scores.items()}
        results["unseen"] = {name: _with_interval(part) for name, part in parts.items()}
        results["unseen"] |= _gain(list(parts.values()))
    return results


def _describe(
    references: References, result: Score, hypotheses: Mapping[str, str], normaliser: Normaliser
) -> dict[str, Any]:
    return _with_interval(result) | {
        "normaliser": normaliser.name,
        "raw": score(references.texts, hypotheses, references.langs, as_written).total.as_dict(),
        "by": {
            way: {name: _brief(result.part(members)) for name, members in groups.items()}
            for way, groups in references.groups.items()
        },
        "confusions": confusions(result),
    }


def _with_interval(result: Score) -> dict[str, Any]:
    intervals = {"wer": list(interval(result, "wer")), "cer": list(interval(result, "cer"))}
    return result.as_dict() | {"interval": intervals}


def _brief(result: Score) -> dict[str, Any]:
    whole = result.as_dict()
    return {key: whole[key] for key in ("wer", "cer", "metric", "utterances", "words")}


def _gain(scores: list[Score]) -> dict[str, Any]:
    if len(scores) < 2:
        return {}
    metrics: dict[str, Metric] = {"gain": scores[0].metric, "cer_gain": "cer"}
    return {key: paired_gain(scores[0], scores[1], m)._asdict() for key, m in metrics.items()}
