"""The audio between the clips of a recording. Only what holds no speech is kept."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from asrtune.corpus.audio import SAMPLE_RATE, Pcm, to_wave
from asrtune.corpus.datadir import NOT_AVAILABLE, Utterance
from asrtune.corpus.kaldi import read_optional
from asrtune.corpus.rows import Clip
from asrtune.corpus.vad import first_speech

EDGE_SECONDS = 0.2  # speech so near a clip is its own, since times are seldom exact
_MAX_SECONDS = 30
_MIN_SECONDS = 0.001
_PROMPT_WITHIN_SECONDS = 2.0
_ROUNDING_SECONDS = 0.002  # of the times in utt2source


def pauses_after(clips: Sequence[Clip]) -> dict[int, Clip]:
    """By the number of the clip before. A pause ends at the next clip, whatever its split."""
    cut = {clip.recording for clip in clips if clip.is_segment}
    order = sorted((c.recording, c.start, n) for n, c in enumerate(clips) if c.recording in cut)
    pauses = {}
    for recording, group in groupby(order, lambda item: item[0]):
        numbers = [n for _, _, n in group]
        last, reach = numbers[0], 0.0  # the clip that ends latest so far, and where
        for n, following in zip(numbers, [*numbers[1:], None], strict=True):
            if (end := clips[n].end) is None:
                break
            last, reach = (n, end) if end > reach else (last, reach)
            until = reach + _MAX_SECONDS
            until = until if following is None else min(until, clips[following].start)
            if until - reach >= _MIN_SECONDS:
                pauses[last] = Clip(recording, reach, until, is_pause=True)
    return pauses


def before_speech(pause: Pcm) -> Pcm:
    """All of `pause`, or as much as comes safely before speech that no clip accounts for."""
    edge = round(EDGE_SECONDS * SAMPLE_RATE)
    onset = first_speech(to_wave(pause[edge:-edge]))
    return pause if onset is None else pause[: max(onset - edge, 0)]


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
