"""Choose an MMS language adapter, such as `swe`, `srp-script_latin` or `cak-dialect_central`."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from asrtune import language
from asrtune.errors import UserError
from asrtune.models.ctc.vocabulary import is_nested
from asrtune.models.family import Texts
from asrtune.models.source import read_json


def adapter_for(folder: Path, lang: str, texts: Callable[[], Texts] | None) -> str | None:
    """Return the adapter for `lang`, or None. Prefer the script of `texts`, else the usual one.

    A dialect cannot be inferred: training asks the user to choose, and decoding takes the first.
    """
    adapters = read_json(folder / "vocab.json")
    if not is_nested(adapters):
        return None
    code = language.best_code(lang, sorted({name.partition("-")[0] for name in adapters}))
    names = sorted(name for name in adapters if name.partition("-")[0] == code)
    if len(names) > 1 and any("script_" in name for name in names):
        script = texts and _script_of([text for text, its in texts() if its in (lang, "")])
        wanted = f"script_{script or language.usual_script(lang)}"
        unmarked = [name for name in names if "script_" not in name]
        names = [name for name in names if wanted in name] or unmarked or names
    if len(names) > 1 and texts and code not in names:
        raise UserError(
            f"This model has several adapters for {lang}: {', '.join(names)}. "
            f"Choose one, as in --set model_conf.adapter={names[0]}"
        )
    return min(names, default=None)


def _script_of(texts: Sequence[str]) -> str:
    """Return the commonest script, from Unicode's letter names such as LATIN SMALL LETTER A."""
    scripts = Counter[str]()
    for letter, count in Counter("".join(texts)).items():
        if letter.isalpha():
            scripts[unicodedata.name(letter, "").partition(" ")[0].lower()] += count
    return max(scripts, key=scripts.__getitem__, default="")
