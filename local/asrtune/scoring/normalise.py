"""What counts as the same words, in any script."""

import unicodedata
from collections.abc import Iterable

import regex

NORMALISER = "asrtune-1"  # recorded in results; a change of rules gets a new number

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_UNSPACED_LETTER = regex.compile(_UNSPACED)
_WORD = regex.compile(rf"{_UNSPACED}\p{{M}}*|(?:(?!{_UNSPACED})\S)+")
_APOSTROPHES = str.maketrans("\u2019\u02bc", "''")
_TURKIC_CAPITALS = str.maketrans("I\u0130", "\u0131i")
# The joiners ZWJ and ZWNJ are spelling in Persian and in Indic scripts; other format marks are not.
_INVISIBLE = regex.compile(r"[\p{Cf}--[\u200c\u200d]]", regex.V1)
# Signs that are read aloud stay, and so does an apostrophe inside a word.
_PUNCTUATION = regex.compile(r"[\p{P}--['%&#@]]|(?<![\p{L}\p{M}])'|'(?!\p{L})", regex.V1)


def normalise(text: str, lang: str) -> str:
    """Lower-case `text` and drop its punctuation. Letters, marks, digits and symbols stay."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).translate(_APOSTROPHES)
    if lang in ("tr", "az"):
        text = text.translate(_TURKIC_CAPITALS)
    text = unicodedata.normalize("NFC", text.lower())
    return " ".join(_PUNCTUATION.sub(" ", text).split())


def split_words(text: str) -> list[str]:
    """Split at spaces. In a script that writes none, each letter with its marks is a word."""
    return _WORD.findall(text) if _UNSPACED_LETTER.search(text) else text.split()


def is_unspaced(texts: Iterable[str]) -> bool:
    """Whether most words of `texts` are in a script that does not put spaces between words."""
    balance = sum(
        1 if _UNSPACED_LETTER.match(word) else -1 for text in texts for word in split_words(text)
    )
    return balance > 0
