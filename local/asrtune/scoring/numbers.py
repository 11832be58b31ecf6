"""Matching numbers in digits with numbers in words, by the rules of Unicode's CLDR.

A number has many readings: by gender and case, as a year, or digit by digit. To turn them all into
one would hide a wrong ending. So a number in digits is taken to be any of its readings that the
other text has. Only the hypothesis is rewritten, so that every system has the same reference.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from asrtune.scoring.normalise import split_words
from asrtune.scoring.spelling import in_one_spelling

_DIGIT = re.compile("[0-9]")
_NUMBER = re.compile(r"(\D*)([0-9]{1,20})(\D*)")
_MAX_DIGITS = 12  # a longer number is read only digit by digit
_RULES_OF = {"nb": "no"}


def with_numbers_of(reference: str, hypothesis: str, lang: str) -> str:
    """Return the hypothesis, with its numbers written as the reference writes the same ones."""
    if reference == hypothesis or not _DIGIT.search(reference + hypothesis) or not _rules(lang):
        return hypothesis
    ref_words, hyp_words = split_words(reference), split_words(hypothesis)
    before = list(hyp_words)
    for digits, words in _same_numbers(hyp_words, ref_words, lang):
        hyp_words[digits] = ref_words[words]
    for digits, words in _same_numbers(ref_words, hyp_words, lang):
        hyp_words[words] = ref_words[digits]
    if not _DIGIT.search(reference):  # then a wrong number costs what it would in words
        hyp_words = [part for word in hyp_words for part in _usual_reading(word, lang)]
    return hypothesis if hyp_words == before else " ".join(hyp_words)


def _same_numbers(own: list[str], other: list[str], lang: str) -> Iterator[tuple[slice, slice]]:
    """Find the numbers in digits that `other` lacks, each with the slice that has it in words.

    They are yielded from the end, so that either list may be changed at those places meanwhile.
    """
    stop = len(own)
    while stop:
        size, word = 1, own[stop - 1]
        if _DIGIT.search(word) and own.count(word) > other.count(word):
            for size in (2, 1)[stop < 2 :]:
                readings = _readings(lang, *own[stop - size : stop])
                if places := list(_places(readings, other)):
                    near = stop * len(other) / len(own)
                    yield slice(stop - size, stop), min(places, key=lambda p: abs(p.stop - near))
                    break
        stop -= size


def _places(readings: frozenset[str], words: Sequence[str]) -> Iterator[slice]:
    """Yield the slices of `words` that match a reading, ignoring spaces, which often vary."""
    for start in range(len(words) if readings else 0):
        joined = ""
        for stop in range(start, len(words)):
            joined += words[stop]
            if joined in readings:
                yield slice(start, stop + 1)
            if joined not in _beginnings(readings):
                break


@lru_cache(maxsize=4096)
def _beginnings(readings: frozenset[str]) -> frozenset[str]:
    return frozenset(text[:n] for text in readings for n in range(1, len(text)))


@lru_cache(maxsize=65536)
def _readings(lang: str, word: str, second: str = "") -> frozenset[str]:
    """Return the spaceless readings of a word with digits, or of a pair such as `3,5` gives."""
    found = _NUMBER.fullmatch(word)
    if not found or (second and not (word + second).isdecimal()):
        return frozenset()
    if second:
        return frozenset(_pair_readings(lang, word, second))
    before, digits, after = found.groups()
    whole = _in_words(lang, digits) if digits == "0" or digits[0] != "0" else {}
    singly = "".join(part for digit in digits for part in _usual_reading(digit, lang))
    texts = {before + text + after for text in [*whole.values(), singly]}
    texts |= {before + text for name, text in whole.items() if "ordinal" in name}  # as for 3rd
    return frozenset(text.replace(" ", "") for text in texts)


def _pair_readings(lang: str, first: str, second: str) -> set[str]:
    """Return the readings with `second` as the decimals of `first`, or as its last 3 digits."""
    one = "".join(_usual_reading("1", lang))
    point = "".join(_usual_reading("1.1", lang)).removeprefix(one).removesuffix(one)
    texts = {a + point + b for a in _readings(lang, first) for b in _readings(lang, second)}
    return texts | {first + second, *_readings(lang, first + second)} if len(second) == 3 else texts


def _usual_reading(word: str, lang: str) -> list[str]:
    is_number = word.replace(".", "", 1).isdecimal()
    return split_words(_in_words(lang, word).get("spellout-numbering", word) if is_number else word)


@lru_cache(maxsize=65536)
def _in_words(lang: str, number: str) -> dict[str, str]:
    """Return a number in words, by the name of each set of rules that the language has."""
    from unicode_rbnf.engine import RbnfError

    rules, texts = _rules(lang), {}
    for name, ruleset in rules.rulesets.items() if len(number) <= _MAX_DIGITS else ():
        if name.startswith("spellout") and not ruleset.is_private:
            with suppress(RbnfError):  # for example, an ordinal cannot have decimals
                text = rules.format_number(number, ruleset_names=[name]).text
                texts[name] = in_one_spelling(text, lang)
    return texts


@cache
def _rules(lang: str) -> Any:
    from unicode_rbnf import RbnfEngine

    code = _RULES_OF.get(lang, lang)
    return RbnfEngine.for_language(code) if code in RbnfEngine.get_supported_languages() else None
