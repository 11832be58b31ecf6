"""Transcripts in the case and punctuation that a model writes."""

import unicodedata

from asrtune.models.ctc.settings import Settings
from asrtune.models.ctc.vocabulary import Vocabulary
from asrtune.scoring.normalise import lower_case, without_punctuation


class Style:
    """A model that writes capitals and stops keeps them. Plain targets would train them away."""

    def __init__(self, vocabulary: Vocabulary | None, settings: Settings) -> None:
        has = vocabulary.characters() if vocabulary else set()
        is_cased = any(c.isupper() and c.lower() in has for c in has)
        self._lowers = not is_cased if settings.case == "auto" else settings.case == "lower"
        marks = filter(_is_punctuation, has) if has & {".", ","} else ()
        self._kept = "".join(sorted({*marks, *settings.keep_characters}))
        self._ignored = {ord(c): " " * _is_punctuation(c) for c in settings.ignore_characters}
        is_given = vocabulary and vocabulary.is_phonemic and settings.vocabulary in ("auto", "keep")
        self.is_phonemic = settings.vocabulary == "phonemes" or bool(is_given)

    def __call__(self, text: str, lang: str) -> str:
        if not self.is_phonemic:
            text = without_punctuation(lower_case(text, lang) if self._lowers else text, self._kept)
        return " ".join(text.translate(self._ignored).split())


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")
