"""Find the pauses between the clips of a recording, and keep the parts that have no speech."""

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

EDGE_SECONDS = 0.2  # speech this near a clip belongs to it, since times are seldom exact
_MAX_SECONDS = 30
_MIN_SECONDS = 0.001
_PROMPT_WITHIN_SECONDS = 2.0
_ROUNDING_SECONDS = 0.002  # the rounding error of the times in utt2source


def pauses_after(clips: Sequence[Clip]) -> dict[int, Clip]:
    """Map a clip's index to the pause after it, which ends at the next clip of any split."""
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
    """Trim `pause` to end safely before any untranscribed speech that the VAD finds in it."""
    edge = round(EDGE_SECONDS * SAMPLE_RATE)
    onset = first_speech(to_wave(pause[edge:-edge]))
    return pause if onset is None else pause[: max(onset - edge, 0)]


class Context(NamedTuple):
    previous: str = ""  # the text that precedes the clip
    pause: Utterance | None = None  # the audio after the clip, up to any possible speech
    gap: float | None = None  # seconds to the next clip, if nothing between them is missing


def in_context(folder: Path, clips: Sequence[Utterance]) -> list[tuple[Utterance, Context]]:
    """Pair the clips of the set in `folder` with their contexts, sorted by recording and time."""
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
