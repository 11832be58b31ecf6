"""The normalisers that a user can choose."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from asrtune.errors import UserError
from asrtune.scoring.normalise import as_written, normalise
from asrtune.scoring.numbers import with_numbers_of
from asrtune.scoring.spelling import in_one_spelling

Choice = Literal["basic", "asrtune-1", "asrtune-2", "whisper_english"]
_SPELLINGS = ("openai/whisper-tiny", "normalizer.json")  # British to American; alike in every size


class Normaliser(NamedTuple):
    name: str  # recorded in results; a change of rules gets a new number
    apply: Callable[[str, str], str]  # takes a text and its language
    # Takes a normalised reference, hypothesis and language, and returns the hypothesis to score.
    reconcile: Callable[[str, str, str], str] | None = None


RAW = Normaliser("raw", as_written)
BASIC = Normaliser("asrtune-2", in_one_spelling, with_numbers_of)
_OWN = {"basic": BASIC, BASIC.name: BASIC, "asrtune-1": Normaliser("asrtune-1", normalise)}


def load_normaliser(choice: str) -> Normaliser:
    """Load a normaliser. Whisper's gets only English, as it deletes other scripts' vowel signs."""
    if choice in _OWN:
        return _OWN[choice]
    from huggingface_hub import hf_hub_download
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    try:
        english = EnglishTextNormalizer(json.loads(Path(hf_hub_download(*_SPELLINGS)).read_bytes()))
    except OSError as error:
        raise UserError(f"--normaliser {choice} needs {'/'.join(_SPELLINGS)}: {error}") from None

    def apply(text: str, lang: str) -> str:
        if lang != "en":
            return normalise(text, lang)
        return " ".join(english(text.replace("\u2019", "'")).split())

    return Normaliser("whisper_english", apply)


def require_english(choice: str, langs: set[str]) -> None:
    if choice == "whisper_english" and "en" not in langs:
        raise UserError(f"--normaliser {choice} is for English, not {', '.join(sorted(langs))}.")
