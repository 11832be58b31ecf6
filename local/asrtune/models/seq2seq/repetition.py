"""Detect and retry repetition loops, for every runtime that generates text token by token.

A hypothesis that loops is decoded once more, with a penalty on repeats. Stock runtimes sample
instead, which makes a clip's text depend on its batch, and detect loops by a compression ratio,
which depends on the script.
"""

from collections import Counter
from collections.abc import Callable, Sequence

Tokens = Sequence[int]

MAX_TOKENS_PER_SECOND = 50  # fast speech has 30, in a script that is tokenised as bytes
BANNED_NGRAM = 12  # in the second attempt, no run of this many tokens may come twice
_PHRASE_TOKENS = 8
_MAX_REPEATS_PER_SECOND = 4
_MAX_LETTERS_PER_SECOND = 30


def without_loops(
    search: Callable[[Sequence[int], bool], Sequence[Tokens]],
    limits: Sequence[int],
    seconds: Sequence[float],
    text: Callable[[Tokens], str],
) -> tuple[list[Tokens], list[int]]:
    """Decode a batch, and return each clip's tokens and the indices of the clips that looped.

    `search` decodes the clips with the given indices, with the penalty if its second argument is
    true. A clip has at most its `limits` of tokens. If the second attempt does not end either, the
    first is cut where it began to repeat itself.
    """

    def is_loop(n: int, tokens: Tokens) -> bool:
        if len(tokens) >= limits[n]:
            return repeats(tokens)
        return repeats_too_fast(tokens, len(text(tokens)), seconds[n])

    found = list(search(range(len(limits)), False))
    looped = [n for n, tokens in enumerate(found) if is_loop(n, tokens)]
    for n, tokens in zip(looped, search(looped, True) if looped else (), strict=True):
        found[n] = tokens if len(tokens) < limits[n] else before_repeats(found[n])
    return found, looped


def repeats(tokens: Tokens) -> bool:
    """Return whether most of the n-grams in `tokens` are repeats of earlier ones."""
    phrases = _phrases(tokens)
    return 2 * len(set(phrases)) < len(phrases)


def repeats_too_fast(tokens: Tokens, letters: int, seconds: float) -> bool:
    """Return whether a text that did end repeats itself faster than anyone could speak."""
    most = max(Counter(_phrases(tokens)).values(), default=0)
    is_too_long = letters > _MAX_LETTERS_PER_SECOND * seconds
    return most > _MAX_REPEATS_PER_SECOND * seconds or (is_too_long and repeats(tokens))


def before_repeats(tokens: Tokens) -> Tokens:
    """Return the tokens that precede the first repeated n-gram."""
    seen = set()
    for place, phrase in enumerate(_phrases(tokens)):
        if phrase in seen:
            return tokens[:place]
        seen.add(phrase)
    return tokens


def cut_at_loop(text: str) -> str:
    """Return a text that is mostly repeats up to its first repeat, and any other text whole."""
    letters = list(map(ord, text))
    return text[: len(before_repeats(letters))] if repeats(letters) else text


def _phrases(tokens: Tokens) -> list[tuple[int, ...]]:
    return [tuple(tokens[n : n + _PHRASE_TOKENS]) for n in range(len(tokens) - _PHRASE_TOKENS + 1)]
