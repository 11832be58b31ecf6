"""Telling a repetition loop from speech. A compression ratio would depend on the script."""

from collections import Counter
from collections.abc import Sequence

MAX_TOKENS_PER_SECOND = 50  # fast speech has 30, in a script that is spelt in bytes
_PHRASE_TOKENS = 8
_MAX_REPEATS_PER_SECOND = 4


def repeats(tokens: Sequence[int]) -> bool:
    """Whether most phrases have come before."""
    phrases = _phrases(tokens)
    return 2 * len(set(phrases)) < len(phrases)


def stutters(tokens: Sequence[int], seconds: float) -> bool:
    """Whether one phrase comes more often than anyone could say it."""
    return max(Counter(_phrases(tokens)).values(), default=0) > _MAX_REPEATS_PER_SECOND * seconds


def before_repeats(tokens: Sequence[int]) -> Sequence[int]:
    """Up to where a phrase first comes again."""
    seen = set()
    for place, phrase in enumerate(_phrases(tokens)):
        if phrase in seen:
            return tokens[:place]
        seen.add(phrase)
    return tokens


def _phrases(tokens: Sequence[int]) -> list[tuple[int, ...]]:
    return [tuple(tokens[n : n + _PHRASE_TOKENS]) for n in range(len(tokens) - _PHRASE_TOKENS + 1)]
