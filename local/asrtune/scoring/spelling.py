"""Normalising spelling variants that are only a writer's habits, such as optional vowel marks.

No rule merges two letters that the text's language tells apart, so most rules apply only to named
languages. docs/scoring.md lists them.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from asrtune.scoring.normalise import Plain, lower_case, without_outer_apostrophes

_CHINESE = ("zh", "yue", "wuu", "nan", "hak", "gan", "hsn", "cdo", "lzh")
_FOLDED_FORMS = (
    "<wide>", "<narrow>", "<isolated>", "<initial>", "<medial>", "<final>", "<font>", "<compat>",
)  # fmt: skip
_SPELT_AS_ONE = "\u0e33\u0eb3\u0edc\u0edd"  # Thai and Lao letters that NFKC would decompose

_INVISIBLE = re.compile("[\u200c\u200d\u034f\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_WITHIN_A_WORD = re.compile("[\u055b\u055c\u055e\u055f\u05f4\u0640]")  # Armenian, Hebrew, Arabic
_OPTIONAL_MARKS = re.compile(
    "[\u064b-\u0652\u0656-\u0658\u0670\u06d6-\u06ed\u08f0-\u08f2"  # Arabic
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0730-\u074a]"  # Hebrew and Syriac
)
_WITH_OBLIGATORY_MARKS = ("yi", "ks", "syr", "aii", "ff", "ha", "wo")

_PERSIAN = {"\u064a": "\u06cc", "\u0649": "\u06cc", "\u0643": "\u06a9"}  # yeh and kaf
_SERBIAN = dict(
    zip(
        "абвгдђежзијклмнопрстћуфхцчшљњџ",
        [*"abvgdđežzijklmnoprstćufhcčš", "lj", "nj", "dž"],
        strict=True,
    )
)
_FOR_ALL = {"\u0671": "\u0627", "\u05f0": "וו", "\u05f1": "וי", "\u05f2": "יי", "\u0d4c": "\u0d57"}
_LETTERS = {  # by language: a letter, and the one that it stands for there
    "ar": {"\u06cc": "\u064a", "\u06a9": "\u0643"},
    "az": {"\u01dd": "\u0259", "\u04d9": "\u0259"},
    "bs": {"\xf0": "\u0111"},
    "fa": _PERSIAN | {"\u06c0": "\u0647", "\u0654": ""},
    "hr": {"\xf0": "\u0111"},
    "la": dict(zip("āēīōūȳăĕĭŏŭ", "aeiouyaeiou", strict=True)),
    "mn": {"\u0454": "\u04e9", "\u0457": "\u04af"},
    "ps": {"\u0643": "\u06a9", "\u06af": "\u06ab"},
    "ro": {"\u015f": "\u0219", "\u0163": "\u021b"},
    "ru": {"\u0451": "\u0435"},
    "sd": {"\u06cc": "\u064a"},
    "sr": _SERBIAN | {"\xf0": "\u0111"},
    "ur": _PERSIAN | {"\u0647": "\u06c1"},
    "vi": {"\xf0": "\u0111"},
    "yo": {"\u0329": "\u0323"},
}

_SEQUENCES = {  # sequences that look just like another, or are an older encoding of it
    "\u0d23\u0d4d\u200d": "\u0d7a", "\u0d28\u0d4d\u200d": "\u0d7b", "\u0d30\u0d4d\u200d": "\u0d7c",
    "\u0d32\u0d4d\u200d": "\u0d7d", "\u0d33\u0d4d\u200d": "\u0d7e", "\u0d15\u0d4d\u200d": "\u0d7f",
    "\u0d7b\u0d4d\u0d31": "\u0d28\u0d4d\u0d31",  # these seven are Malayalam
    "\u09a4\u09cd\u200d": "\u09ce", "\u0985\u09be": "\u0986",  # Bengali
    "\u0930\u094d\u200d": "\u0931\u094d", "\u0905\u093e": "\u0906", "\u0905\u094b": "\u0913",
    "\u0905\u094c": "\u0914", "\u090f\u0947": "\u0910",  # these five are Devanagari
    "\u0bb6\u0bcd\u0bb0\u0bc0": "\u0bb8\u0bcd\u0bb0\u0bc0",  # Tamil
    "\u0e4d\u0e32": "\u0e33", "\u0e40\u0e40": "\u0e41",  # Thai
    "\u0ecd\u0eb2": "\u0eb3", "\u0eab\u0e99": "\u0edc", "\u0eab\u0ea1": "\u0edd",  # Lao
    "\u17d2\u178a": "\u17d2\u178f",  # Khmer
}  # fmt: skip
_CYRILLIC_TWINS = str.maketrans("aceiopxy", "асеіорху")
_GERESH = "\u05f3"  # turns a Hebrew letter into another, and is often typed as an apostrophe
_OKINA = "\u02bb"  # is a letter in Hawaiian and part of two in Uzbek, and is typed likewise

type _Rule = tuple[str, str, str | Callable[[re.Match[str]], str]]
# Each rule has the characters that trigger it, its pattern, and the replacement.
_RULES: list[_Rule] = [
    ("\\[<{【", r"\[[^][]{1,40}\]|<[^\s<>]{1,40}>|\{[^\s{}]{1,40}\}|【[^【】]{1,40}】", " "),
    (
        "0-9",
        r"(?<![\d.,])[1-9]\d{0,2}([.,'’\xa0\u202f])\d{3}(?:\1\d{3})*(?!\d)",
        lambda number: number[0].replace(number[1], ""),
    ),
    ("%", r"(?<=\d)%|%(?=\d)", " % "),
    ("\u0900-\u17ff", "|".join(_SEQUENCES), lambda found: _SEQUENCES[found[0]]),
    ("\u0301", "(?<=[аеиоуыэюяіїєё])\u0301", ""),  # stress
    ("\u05d0-\u05ea", '(?<=[\u05d0-\u05ea])["”](?=[\u05d0-\u05ea])', ""),
    ("\u05d0-\u05ea", "(?<=[גזצץ])['’]", _GERESH),
    ("·", "(?<=l)·(?=l)", ""),
]
_TWINS: _Rule = (
    "a-z",
    "(?<=[а-џ])[aceiopxy]+(?![a-z])|(?<![a-z])[aceiopxy]+(?=[а-џ])",
    lambda letters: letters[0].translate(_CYRILLIC_TWINS),
)
_ENDING: _Rule = (":", r"(?<=\w):(?=[^\W\d])", "")  # as in EU:n
_RULES_OF: dict[str, _Rule] = {
    **dict.fromkeys(("ba", "be", "bg", "kk", "ky", "mk", "mn", "ru", "tg", "tt", "uk"), _TWINS),
    **dict.fromkeys(("fi", "sv"), _ENDING),
    "haw": ("'‘’`", "['‘’`](?=[aeiouāēīōū])", _OKINA),
    "uz": ("'‘’`ʼ", "(?<=[og])['‘’`ʼ]", _OKINA),
}


class _UsualForms(dict[int, str]):
    """A str.translate table that folds widths and ligatures. Unlike NFKC, it keeps superscripts."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_form = unicodedata.decomposition(character).startswith(_FOLDED_FORMS)
        is_changed = is_form and character not in _SPELT_AS_ONE
        self[code] = unicodedata.normalize("NFKC", character) if is_changed else character
        return self[code]


class _Letters(Plain):
    """A str.translate table with one language's rules for single characters."""

    def __init__(self, lang: str) -> None:
        super().__init__(kept=_GERESH)
        self.update(str.maketrans(_FOR_ALL | _LETTERS.get(lang, {})))
        self._dropped = [_INVISIBLE, _WITHIN_A_WORD]
        self._dropped += [_OPTIONAL_MARKS] * (lang not in _WITH_OBLIGATORY_MARKS)

    def __missing__(self, code: int) -> str:
        if any(pattern.match(chr(code)) for pattern in self._dropped):
            self[code] = ""
        elif chr(code).isdecimal():
            self[code] = str(int(chr(code)))
        else:
            return super().__missing__(code)
        return self[code]


_USUAL_FORMS = _UsualForms()


def in_one_spelling(text: str, lang: str) -> str:
    """Return `text` in lower case, without punctuation, event tags or optional marks."""
    return _speller(lang)(text)


@cache
def _speller(lang: str) -> Callable[[str], str]:
    chosen = [*_RULES, *filter(None, [_RULES_OF.get(lang)])]
    rules = [(re.compile(f"[{marks}]"), re.compile(old), new) for marks, old, new in chosen]
    any_mark = re.compile(f"[{''.join(marks for marks, _, _ in chosen)}]")
    letters, simplify = _Letters(lang), _simplifier() if lang in _CHINESE else None

    def spell(text: str) -> str:
        if not unicodedata.is_normalized("NFKC", text):
            text = text.translate(_USUAL_FORMS)
        text = lower_case(text, lang)
        for marks, old, new in rules if any_mark.search(text) else ():
            text = old.sub(new, text) if marks.search(text) else text
        text = without_outer_apostrophes(text.translate(letters))
        return unicodedata.normalize("NFC", simplify(text) if simplify else text)

    return spell


def _simplifier() -> Callable[[str], str]:
    from opencc import OpenCC

    convert: Callable[[str], str] = OpenCC("t2s").convert
    return convert
