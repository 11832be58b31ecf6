"""What lies around a clip in its recording: the text before it, and the pause after it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from asrtune.corpus.datadir import NOT_AVAILABLE, Utterance
from asrtune.corpus.kaldi import read_optional
from asrtune.corpus.pauses import EDGE_SECONDS

_PROMPT_WITHIN_SECONDS = 2.0
_ROUNDING_SECONDS = 0.002  # of the times in utt2source


class Context(NamedTuple):
    previous: str = ""  # what was said before
    pause: Utterance | None = None  # what follows, as far as it is known to hold no speech
    gap: float | None = None  # seconds to the next clip, if nothing between them is missing


def in_context(folder: Path, clips: Sequence[Utterance]) -> list[tuple[Utterance, Context]]:
    """`clips` are of the set in `folder`. Those of one recording come out in order of time."""
    sources = {key: value.split() for key, value in read_optional(folder / "utt2source").items()}
    spans = {
        key: ((name, *channel), float(start), float(end))
        for key, (name, start, end, *channel) in sources.items()
    }
    ordered = sorted(clips, key=lambda u: spans.get(u.id, ()))
    given = read_optional(folder / "text.prev")
    pauses, lengths = (read_optional(folder / name) for name in ("pause.scp", "utt2pause"))

    def seconds_to(u: Utterance, following: Utterance | None) -> float | None:
        if not (following and u.id in spans and spans[u.id][0] == spans[following.id][0]):
            return None
        return spans[following.id][1] - spans[u.id][2]

    found, said = [], ""
    for u, following in zip(ordered, [*ordered[1:], None], strict=False):
        pause, gap, previous = None, None, given.get(u.id, said)
        if u.id in pauses:
            pause = replace(u, text="", audio=pauses[u.id], seconds=float(lengths[u.id]))
        between, known = seconds_to(u, following), pause.seconds if pause else 0.0
        if between is not None and -EDGE_SECONDS <= between <= known + _ROUNDING_SECONDS:
            gap = known if pause else min(between, 0)
        found.append((u, Context("" if previous == NOT_AVAILABLE else previous, pause, gap)))
        said = u.text if between is not None and abs(between) <= _PROMPT_WITHIN_SECONDS else ""
    return found
