"""From cues as they are shown to stretches in which each word is said once."""

from collections.abc import Sequence
from itertools import pairwise

from asrtune.corpus.subtitles.parse import Cue

_HABIT_SHARE = 0.4  # of cues: what more of them do is the way that the file was made
_MIN_HABIT_CUES = 2
_SLACK_SECONDS = 0.2
_MAX_JOINED_SECONDS = 30


def said_once(cues: Sequence[Cue]) -> list[Cue]:
    """`cues` are in order of time, and each has lines."""
    return _apart(_unrolled(cues))


def _unrolled(cues: Sequence[Cue]) -> list[Cue]:
    """Live captions show a line again as it scrolls up, or as it grows.

    In any other file, a repeated line was said twice.
    """
    repeats = [_repeated(*pair) for pair in pairwise(cues)]
    if not _is_habit([bool(count) for count in repeats]):
        return list(cues)
    result = [cues[0]]
    for cue, count in zip(cues[1:], repeats, strict=True):
        shown = "\n".join(cue.lines)
        if new := shown[count:].strip():
            fresh = cue._replace(lines=new.split("\n"))
            grows = count and shown[count] != "\n"
            result.append(_joined(result.pop(), fresh) if grows else fresh)
    return result


def _repeated(earlier: Cue, cue: Cue) -> int:
    """How many characters at the start of `cue` are the last lines of `earlier`."""
    if cue.start > earlier.end + _SLACK_SECONDS:
        return 0
    shown = "\n".join(cue.lines) + "\n"
    tails = ("\n".join(earlier.lines[n:]) for n in range(len(earlier.lines)))
    return next((len(t) for t in tails if shown.startswith(t) and shown[len(t)].isspace()), 0)


def _apart(cues: Sequence[Cue]) -> list[Cue]:
    """Cues that overlap are one stretch of speech, unless the file lets every cue linger."""
    lingers = _is_habit([b.start < a.end - _SLACK_SECONDS for a, b in pairwise(cues)])
    result = list(cues[:1])
    for cue in cues[1:]:
        last = result[-1]
        is_short = max(cue.end, last.end) - last.start <= _MAX_JOINED_SECONDS
        if cue.start >= last.end - _SLACK_SECONDS:
            result.append(cue)
        elif cue.start < last.start + _SLACK_SECONDS or (is_short and not lingers):
            is_copy = cue.lines == last.lines  # ASS draws an outline as a second cue
            result[-1] = _joined(last, cue._replace(lines=[]) if is_copy else cue)
        else:
            result[-1:] = [last._replace(end=cue.start), cue]
    return result


def _joined(first: Cue, second: Cue) -> Cue:
    return first._replace(end=max(first.end, second.end), lines=[*first.lines, *second.lines])


def _is_habit(signs: Sequence[bool]) -> bool:
    return sum(signs) >= max(_HABIT_SHARE * len(signs), _MIN_HABIT_CUES)
