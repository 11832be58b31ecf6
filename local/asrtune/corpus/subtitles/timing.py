"""Remove repeats and overlaps from subtitle cues, so that each spoken word is in one cue."""

from collections.abc import Sequence
from itertools import pairwise

from asrtune.corpus.subtitles.parse import Cue

_STYLE_SHARE = 0.4  # a pattern in this share of the cues is taken as the file's style
_MIN_STYLE_CUES = 2
_SLACK_SECONDS = 0.2
_MAX_JOINED_SECONDS = 30


def without_repeats(cues: Sequence[Cue]) -> list[Cue]:
    """Return the cues without repeats or overlaps. They must be sorted by time, and have text."""
    return _without_overlaps(_unrolled(cues))


def _unrolled(cues: Sequence[Cue]) -> list[Cue]:
    """Remove the lines that live captions show again as they scroll up or grow.

    If the file is not in that style, a repeated line was spoken twice, and is kept.
    """
    repeats = [_repeated(*pair) for pair in pairwise(cues)]
    if not _is_file_style([bool(count) for count in repeats]):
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
    """Return how many characters at the start of `cue` repeat the last lines of `earlier`."""
    if cue.start > earlier.end + _SLACK_SECONDS:
        return 0
    shown = "\n".join(cue.lines) + "\n"
    tails = ("\n".join(earlier.lines[n:]) for n in range(len(earlier.lines)))
    return next((len(t) for t in tails if shown.startswith(t) and shown[len(t)].isspace()), 0)


def _without_overlaps(cues: Sequence[Cue]) -> list[Cue]:
    """Merge overlapping cues, or trim the earlier one if the file's cues usually end late."""
    lingers = _is_file_style([b.start < a.end - _SLACK_SECONDS for a, b in pairwise(cues)])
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


def _is_file_style(signs: Sequence[bool]) -> bool:
    return sum(signs) >= max(_STYLE_SHARE * len(signs), _MIN_STYLE_CUES)
