"""Basic text normalisation and word splitting, for any script."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import regex

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_UNSPACED_LETTER = regex.compile(_UNSPACED)
_MAYBE_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u19ff\u2e80-\U0003ffff]")  # a fast pre-check
_WORD = regex.compile(rf"{_UNSPACED}\p{{M}}*|(?:(?!{_UNSPACED})\S)+")
_TURKIC_CAPITALS = str.maketrans("I\u0130", "\u0131i")
_OUTER_APOSTROPHE = regex.compile(r"'(?:(?<![\p{L}\p{M}]')|(?!\p{L}))")
_READ_ALOUD = "'%&#@"  # punctuation that is kept; the apostrophe only inside a word
_JOINERS = "\u200c\u200d"  # unlike other format marks, part of Persian and Indic spelling


class Plain(dict[int, str]):
    """A str.translate table that drops punctuation, several times faster than a Unicode regex."""

    def __init__(self, kept: str = "") -> None:
        super().__init__({ord("\u2019"): "'", ord("\u02bc"): "'"} | {ord(c): c for c in kept})

    def __missing__(self, code: int) -> str:
        character = chr(code)
        kind = unicodedata.category(character)
        if kind == "Cf" and character not in _JOINERS:
            character = ""
        elif kind.startswith("P") and character not in _READ_ALOUD:
            character = " "
        self[code] = character
        return character


_plain = cache(Plain)


def normalise(text: str, lang: str) -> str:
    """Lower-case `text` and drop its punctuation. Letters, marks, digits and symbols stay."""
    return lower_case(without_punctuation(text), lang)


def lower_case(text: str, lang: str) -> str:
    text = unicodedata.normalize("NFC", text)
    if lang in ("tr", "az"):
        text = text.translate(_TURKIC_CAPITALS)
    return unicodedata.normalize("NFC", text.lower())


def without_punctuation(text: str, kept: str = "") -> str:
    text = text.translate(_plain(kept))
    return " ".join(text.split()) if "'" in kept else without_outer_apostrophes(text)


def without_outer_apostrophes(text: str) -> str:
    """Remove apostrophes that are not inside a word, as those are quotes, and collapse spaces."""
    return " ".join((_OUTER_APOSTROPHE.sub(" ", text) if "'" in text else text).split())


def as_written(text: str, lang: str) -> str:
    """Normalise only spaces and Unicode form, for raw scores, where case and punctuation count."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def sentence_key(text: str, lang: str) -> str:
    """Return a key for a sentence that ignores its case, punctuation and spacing."""
    return normalise(text, lang).replace(" ", "")


def split_words(text: str) -> list[str]:
    """Split at spaces. In a script that writes none, each letter with its marks is a word."""
    return _WORD.findall(text) if _MAYBE_UNSPACED.search(text) else text.split()


def splitter(texts: Iterable[str]) -> Callable[[str], list[str]]:
    """Return the fastest function that splits all of `texts` as `split_words` does."""
    return split_words if _MAYBE_UNSPACED.search("".join(texts)) else str.split


def is_unspaced(texts: Sequence[str]) -> bool:
    """Return whether most words of `texts` are in a script that has no spaces between words."""
    if splitter(texts) is str.split:
        return False
    words = (word for text in texts for word in split_words(text))
    return sum(1 if _UNSPACED_LETTER.match(word) else -1 for word in words) > 0
