"""Telling a repetition loop from speech. A compression ratio would depend on the script."""

from collections import Counter
from collections.abc import Sequence

MAX_TOKENS_PER_SECOND = 50  # fast speech has 30, in a script that is spelt in bytes
_PHRASE_TOKENS = 8
_MAX_REPEATS_PER_SECOND = 4
_MAX_LETTERS_PER_SECOND = 30


def repeats(tokens: Sequence[int]) -> bool:
    """Whether most phrases have come before."""
    phrases = _phrases(tokens)
    return 2 * len(set(phrases)) < len(phrases)


def stutters(tokens: Sequence[int], letters: int, seconds: float) -> bool:
    """Whether a text repeats itself faster than anyone could. Some loops end by themselves."""
    most = max(Counter(_phrases(tokens)).values(), default=0)
    is_too_long = letters > _MAX_LETTERS_PER_SECOND * seconds
    return most > _MAX_REPEATS_PER_SECOND * seconds or (is_too_long and repeats(tokens))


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
