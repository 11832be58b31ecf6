"""Choose the CTC vocabulary to train with, from the training text alone."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from asrtune.errors import UserError
from asrtune.files import remove, write_record
from asrtune.models.ctc.config import Settings
from asrtune.models.ctc.vocabulary import (
    Pieces,
    Symbols,
    Vocabulary,
    own_vocabulary,
    read_vocabulary,
)
from asrtune.models.ctc_search import frames_needed
from asrtune.models.family import Texts
from asrtune.scoring.normalise import lower_case, without_punctuation

RECORD = "vocabulary.json"
_TOLERATED_SHARE = 0.02  # the vocabulary is kept if at most this share of clips lack a symbol
_FOREIGN_SHARE = 0.5  # with this share of unknown characters, the text is in another script
_FITTING_SHARE, _MAX_FILL = 0.97, 0.85  # 97% of clips should need at most 85% of their frames
_PIECE_COUNTS = (128, 256, 512, 1024, 2048, 4096)


class TargetStyle:
    """Normalises targets, but keeps case and punctuation that the model would otherwise unlearn."""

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


class Fitter:
    """Keeps, extends or replaces a model's vocabulary to suit the training text."""

    def __init__(self, folder: Path, settings: Settings, texts: Texts) -> None:
        self._settings, self._own = settings, own_vocabulary(folder, settings.adapter)
        self._given = settings.tokenizer and read_vocabulary(settings.tokenizer)
        if settings.tokenizer and not self._given:
            raise UserError(
                f"model_conf.tokenizer: no vocab.json or tokenizer.json in {settings.tokenizer}."
            )
        if settings.vocabulary == "keep" and not self._own:
            raise UserError("model_conf.vocabulary: this model has no head, so none to keep.")
        self._style = TargetStyle(self._given or self._own, settings)
        self._texts = [self._style(text, lang) for text, lang in texts]

    @cached_property
    def keeps_vocabulary(self) -> bool:
        if self._given or not self._own or self._settings.vocabulary not in ("auto", "keep"):
            return False
        uncovered = sum(bool(self._own.lacks(text)) for text in self._texts)
        return self._settings.vocabulary == "keep" or uncovered <= _TOLERATED_SHARE * len(
            self._texts
        )

    def write(self, out: Path, frames: Sequence[int]) -> None:
        """Save the least changed vocabulary whose labels fit `frames`, each clip's frame count."""
        for how, vocabulary in self._candidates():  # noqa: B007  if none fits, use the last
            encoded = list(map(vocabulary.encode, self._texts))
            fitting = sum(
                frames_needed(ids) <= _MAX_FILL * n for ids, n in zip(encoded, frames, strict=True)
            )
            if fitting >= _FITTING_SHARE * len(frames):
                break
        remove(out)
        vocabulary.save(out)
        counts = Counter(number for ids in encoded for number in ids)
        write_record(
            out / RECORD, {"how": how, "counts": [counts[n] for n in range(vocabulary.size)]}
        )

    def _candidates(self) -> Iterator[tuple[str, Vocabulary]]:
        own, kind = self._own, self._settings.vocabulary
        if self._given:
            yield "given", self._given
        elif own and self.keeps_vocabulary:
            yield "kept", own
        elif self._style.is_phonemic:
            yield "phonemes", Symbols.build(self._texts, phonemic=True)
        elif (
            kind == "auto"
            and isinstance(own, Pieces)
            and own.is_extensible
            and self._same_script(own)
        ):
            yield "extended", own.extended({c for text in self._texts for c in own.lacks(text)})
        elif kind == "pieces" or (kind == "auto" and isinstance(own, Pieces)):
            sizes = (
                [self._settings.vocabulary_size]
                if self._settings.vocabulary_size
                else _PIECE_COUNTS
            )
            yield from (("pieces", Pieces.build(self._texts, size)) for size in sizes)
        else:
            yield "characters", Symbols.build(self._texts, phonemic=False)

    def _same_script(self, own: Vocabulary) -> bool:
        """Return whether the text is mostly in the model's script, so its pieces are of use."""
        counts = Counter(
            character for text in self._texts for character in text if character != " "
        )
        lacking = sum(count for character, count in counts.items() if own.lacks(character))
        return lacking < _FOREIGN_SHARE * counts.total()
