"""Compute a corpus's statistics and find its suspect clips, for inspection before training."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import read_entries
from asrtune.scoring.normalise import sentence_key

SPREAD = {"min": 0, "5%": 5, "median": 50, "95%": 95, "max": 100}
RARE_BELOW = 4  # occurrences
_SILENT_BELOW_DB = -50
_CLIPPED_SHARE = 0.03  # the share of samples near the peak; natural speech has under 0.01
_MAX_LETTERS_PER_SECOND = 40
_FAST, _SLOW = 3, 1 / 5  # times the usual rate of the language
_SLOW_FROM_SECONDS = 5  # a shorter clip may be one word and its margins
_DIGIT = re.compile(r"\d")
_LETTERS_PER_DIGIT = 4


def overview(utterances: Sequence[Utterance], tokens: Sequence[int]) -> dict[str, Any]:
    seconds = [u.seconds for u in utterances]
    return {
        "clips": len(utterances),
        "hours": round(sum(seconds) / 3600, 4),
        "speakers": len({u.speaker for u in utterances if u.speaker != u.id}),
        "languages": dict(Counter(u.lang for u in utterances).most_common()),
        "seconds": _spread(seconds),
        "tokens": _spread(tokens),
    }


def characters(utterances: Sequence[Utterance]) -> Counter[str]:
    counts = Counter[str]()
    for start in range(0, len(utterances), 10_000):
        counts.update("".join(u.text for u in utterances[start : start + 10_000]))
    return counts


def suspects(utterances: Sequence[Utterance], folder: Path) -> dict[str, str]:
    """Return `reason: details` by id, for the clips in `folder` that are likely mislabelled."""
    found = dict(_conflicts(utterances)) | dict(_odd_rates(utterances))
    if levels := dict(_odd_levels(folder / "utt2level")):
        found |= {u.id: levels[u.id] for u in utterances if u.id in levels and u.text}
    return found


def _spread(values: Sequence[float]) -> Mapping[str, float]:
    points = np.percentile(values, list(SPREAD.values()), method="nearest").round(2).tolist()
    return dict(zip(SPREAD, points, strict=True))


def _odd_levels(table: Path) -> Iterator[tuple[str, str]]:
    for key, value, _ in read_entries(table):
        peak, near_peak = map(float, value.split())
        if peak < _SILENT_BELOW_DB:
            yield key, f"silent: its peak is at {peak:.0f} dB"
        elif near_peak > _CLIPPED_SHARE:
            yield key, f"clipped: {near_peak:.0%} of its samples are at the peak"


def _odd_rates(utterances: Sequence[Utterance]) -> Iterator[tuple[str, str]]:
    by_lang = defaultdict(list)
    for u in utterances:
        if u.text:
            by_lang[u.lang].append(u)
    for members in by_lang.values():
        rates = [_letters(u.text) / u.seconds for u in members]
        usual = float(np.median(rates))
        for u, rate in zip(members, rates, strict=True):
            fast = rate > min(_FAST * usual, _MAX_LETTERS_PER_SECOND)
            if fast or (rate < _SLOW * usual and u.seconds > _SLOW_FROM_SECONDS):
                details = f"{rate:.1f} characters a second, where {usual:.1f} is usual"
                yield u.id, f"too {'much' if fast else 'little'} text for its audio: {details}"


def _letters(text: str) -> int:
    return len(text) - text.count(" ") + (_LETTERS_PER_DIGIT - 1) * len(_DIGIT.findall(text))


def _conflicts(utterances: Sequence[Utterance]) -> Iterator[tuple[str, str]]:
    first: dict[str, Utterance] = {}
    for u in utterances:
        twin = first.setdefault(u.audio_digest, u)
        if twin.text != u.text and sentence_key(twin.text, u.lang) != sentence_key(u.text, u.lang):
            yield u.id, f"the same audio has another transcript: {twin.id}"
            yield twin.id, f"the same audio has another transcript: {u.id}"
