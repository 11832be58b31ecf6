"""Splitting timed text into subtitle cues that are short enough to read on a screen."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import regex

from asrtune.models.hypothesis import Segment
from asrtune.scoring.normalise import is_unspaced, split_words

LINE_LETTERS = 42
_MAX_LETTERS, _MAX_SECONDS = 2 * LINE_LETTERS, 7
_PAUSE_SECONDS = 0.6  # a longer pause between words ends a cue
_LETTER = regex.compile(r"\X")
_WIDE = regex.compile(r"\p{East_Asian_Width=Wide}")
_ENDS_SENTENCE = regex.compile(r"\p{Sentence_Terminal}\p{Pf}*\s*$")
_ENDS_CLAUSE = regex.compile(r"\p{Terminal_Punctuation}\s*$")
_OPENS = regex.compile(r"\w")
_CLAUSE_BONUS = 0.2  # how far a break may move to follow punctuation, as a share of the text


def join(texts: Sequence[str]) -> str:
    return ("" if is_unspaced(texts) else " ").join(filter(None, texts))


def sentences(words: Sequence[Segment]) -> Iterator[list[Segment]]:
    """Group words into runs that end at a pause or at the end of a sentence."""
    run: list[Segment] = []
    for word in words:
        if run and (
            word.start - run[-1].end > _PAUSE_SECONDS or _ENDS_SENTENCE.search(run[-1].text)
        ):
            yield run
            run = []
        run.append(word)
    yield from filter(None, [run])


def cues_of_words(words: Sequence[Segment]) -> list[Segment]:
    spaced = [word._replace(text=f"{word.text} ") for word in words]
    return [cue for run in sentences(spaced) for cue in _fitted(run)]


def cues_of_segment(segment: Segment) -> list[Segment]:
    """Split a long segment into cues, dividing its time in proportion to their text lengths."""
    units = _units(segment.text)
    reached = [0, *accumulate(map(width, units))]
    pace = (segment.end - segment.start) / max(reached[-1], 1)
    times = [segment.start + pace * letters for letters in reached[:-1]] + [segment.end]
    words = [Segment(unit, *span) for unit, span in zip(units, pairwise(times), strict=True)]
    return list(_fitted(words)) if words else []


def lines(text: str) -> list[str]:
    """Wrap a cue's text as one line, or as two of about equal length."""
    units = _units(text)
    if width(text) <= LINE_LETTERS or len(units) < 2:
        return [text]
    place = _break(units, 2, LINE_LETTERS)
    return ["".join(part).strip() for part in (units[:place], units[place:])]


def width(text: str) -> int:
    """Return the display width: 1 for a letter with its marks, 2 for a Chinese or Japanese one."""
    return len(text) if text.isascii() else len(_LETTER.findall(text) + _WIDE.findall(text))


def _fitted(words: Sequence[Segment]) -> Iterator[Segment]:
    units = [word.text for word in words]
    cue = Segment("".join(units).strip(), words[0].start, words[-1].end)
    parts = math.ceil(max(width(cue.text) / _MAX_LETTERS, (cue.end - cue.start) / _MAX_SECONDS))
    if parts < 2 or len(words) < 2:
        yield cue
        return
    place = _break(units, parts)
    yield from _fitted(words[:place])
    yield from _fitted(words[place:])


def _break(units: Sequence[str], parts: int, most: float = math.inf) -> int:
    """Return the index of the unit to cut before, so each side has about its share of `parts`."""
    *reached, total = accumulate(map(width, units))
    aim = total * (parts // 2) / parts

    def cost(n: int) -> tuple[bool, float]:
        bonus = _CLAUSE_BONUS * total * bool(_ENDS_CLAUSE.search(units[n]))
        return max(reached[n] - 1, total - reached[n]) > most, abs(reached[n] - aim) - bonus

    return min(range(len(reached)), key=cost) + 1


def _units(text: str) -> list[str]:
    """Split `text` wherever a line may begin. Each part keeps the spaces and signs after it."""
    starts, place = list[int](), 0
    for word in split_words(text):
        place = text.index(word, place)
        if not starts or _OPENS.search(word):
            starts.append(place)
        place += len(word)
    return [text[a:b] for a, b in pairwise([*starts, len(text)])]
