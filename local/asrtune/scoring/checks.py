"""Checks for what fine-tuning tends to break and the error rate of short clips does not show."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from statistics import median
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from asrtune.scoring.normalise import sentence_key

Cue = tuple[str, float, float]  # text, start and end
_MAX_CUE_SECONDS = 30  # a longer one is a recording without times
_NOTICEABLE = {"%": 1.0, "s": 0.1, "": 0}  # the margin before a result counts as worse, by unit


class Check(NamedTuple):
    """One check's results for the base model and the tuned model. Lower is better."""

    key: str
    title: str
    unit: str
    base: float
    tuned: float

    @property
    def is_worse(self) -> bool:
        return self.tuned > self.base + _NOTICEABLE[self.unit]

    def as_dict(self) -> dict[str, Any]:
        return dict(zip(self._fields[1:], self[1:], strict=True), worse=self.is_worse)


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def median_boundary_error(
    ref: Mapping[str, Sequence[Cue]], written: Mapping[str, Sequence[Cue]], lang: str
) -> float | None:
    """Return the median error in seconds over `said`, or None if no timed text was written."""
    errors = [e for key in ref for e in boundary_errors(ref[key], written[key], lang)]
    return round(median(errors), 3) if errors else None


def boundary_errors(cues: Sequence[Cue], segments: Sequence[Cue], lang: str) -> Iterator[float]:
    """Yield how far each cue's start and end are from those of the segment that has its text.

    The texts are aligned by characters. So a cue that is split in two costs nothing, while two
    that are joined cost the distance to the far end of the other.
    """
    ref, written = ([sentence_key(cue[0], lang) for cue in side] for side in (cues, segments))
    if not any(written):
        return
    places = list(_aligned("".join(ref), "".join(written)))
    ends = list(accumulate(map(len, written)))

    def segment_at(character: int) -> Cue:
        return segments[bisect_right(ends, min(places[character], ends[-1] - 1))]

    for (_, start, end), text, stop in zip(cues, ref, accumulate(map(len, ref)), strict=True):
        if text and end - start <= _MAX_CUE_SECONDS:
            yield abs(segment_at(stop - len(text))[1] - start)
            yield abs(segment_at(stop - 1)[2] - end)


def _aligned(ref: str, written: str) -> Iterator[int]:
    """Yield, for each character of `said`, the index that it aligns with in `written`."""
    for tag, first, stop, place, _ in Levenshtein.opcodes(ref, written).as_list():
        yield from (place if tag == "delete" else place + n for n in range(stop - first))


def check_rows(checks: Iterable[Mapping[str, Any]]) -> list[list[str]]:
    """Format the results of `Check.as_dict` as the rows of a table, with a header."""
    formats = {"%": "{:.1f}", "s": "{:.2f} s", "": "{:.0f}"}
    rows = [
        [c["title"], *map(formats[c["unit"]].format, (c["base"], c["tuned"])), "WORSE" * c["worse"]]
        for c in checks
    ]
    return [["checks", "base", "tuned", ""], *rows]
