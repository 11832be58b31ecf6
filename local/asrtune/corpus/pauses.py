"""The audio between the clips of a recording. Only what holds no speech is kept."""

from collections.abc import Sequence
from itertools import groupby

from asrtune.corpus.audio import SAMPLE_RATE, Pcm, to_wave
from asrtune.corpus.rows import Clip
from asrtune.corpus.voice import first_speech

EDGE_SECONDS = 0.2  # speech so near a clip is its own, since times are seldom exact
_MAX_SECONDS = 30
_MIN_SECONDS = 0.001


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
