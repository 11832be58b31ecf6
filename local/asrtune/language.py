"""Validating, standardising and matching ISO 639 language codes."""

from collections.abc import Sequence
from itertools import chain

from langcodes import Language, closest_match
from langcodes.data_dicts import MACROLANGUAGES

from asrtune.errors import UserError

_SAME_DISTANCE = 1  # CLDR distances: Bokmål is 1 from Norwegian, Swiss German 8 from German,
_RELATED_DISTANCE = 40  # and Wolof 34 from French, which its speakers also know


def is_code(text: str) -> bool:
    try:
        language = Language.get(text)
    except ValueError:
        return False
    return bool(language.language) and language.is_valid()


def standard_code(code: str) -> str:
    """Return the shortest ISO 639 code of a language: `ita` and `it-IT` give `it`."""
    if not is_code(code):
        raise UserError(
            f"--lang {code} is not an ISO 639-1 or 639-3 code, such as sv or swe. "
            "For a language that has none, use qaa."
        )
    return str(Language.get(code).prefer_macrolanguage().language)


def named(text: str) -> str | None:
    """Return the code for a language's tag or name (`sv-SE`, `Swedish`, `svenska`), or None."""
    try:
        return standard_code(text if is_code(text) else Language.find(text).to_tag())
    except (LookupError, UserError):
        return None


def best_code(lang: str, known: Sequence[str]) -> str | None:
    """Return the code in `known` for `lang` itself, or None if there is none.

    Its own ISO 639-3 code comes first (zho), then a CLDR equivalent (cmn; nob for no),
    then the member of a macrolanguage that has the same name (zlm for ms).
    """
    wanted = Language.get(lang, normalize=False)
    valid = list(filter(is_code, known))
    members = (code for code in valid if MACROLANGUAGES.get(code) == lang)
    choices = chain(
        (code for code in valid if code in (lang, wanted.to_alpha3())),
        (code for code in valid if standard_code(code) == lang),
        (code for code in valid if is_same(lang, code)),
        (code for code in members if _name(code).partition(" (")[0] == _name(lang)),
    )
    return next(choices, None)


def usual_script(lang: str) -> str:
    """Return the lower-case name of the script that a language usually uses, such as `latin`."""
    return str(Language.get(lang).maximize().script_name()).lower()


def is_same(lang: str, other: str) -> bool:
    return closest_match(lang, [other])[1] <= _SAME_DISTANCE


def nearest(lang: str, known: Sequence[str]) -> str:
    """Return the code in `known` for `lang`, else a related one, else the first in its script."""
    if code := best_code(lang, known):
        return code
    script = _script(lang)
    same_script = [code for code in known if _script(code) == script]
    match, distance = closest_match(lang, same_script or list(known), _RELATED_DISTANCE)
    if distance <= _RELATED_DISTANCE:
        return match
    return (same_script or known)[0]


def _name(lang: str) -> str:
    return str(Language.get(lang).language_name())


def _script(lang: str) -> str:
    script = Language.get(lang).maximize().script or ""
    return "Hans" if script == "Hant" else script
