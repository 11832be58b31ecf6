"""Telling a repetition loop from speech. A compression ratio would depend on the script."""

from collections.abc import Sequence

_PHRASE_TOKENS = 8


def repeats(tokens: Sequence[int]) -> bool:
    """Whether most phrases have come before."""
    phrases = _phrases(tokens)
    return 2 * len(set(phrases)) < len(phrases)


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
