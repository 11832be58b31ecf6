"""Encode text as CTC labels, and check that a clip has enough frames for them."""

from functools import cached_property
from pathlib import Path

from asrtune.files import read_record
from asrtune.models.ctc.config import Settings
from asrtune.models.ctc.fitting import RECORD, TargetStyle
from asrtune.models.ctc.frames import FrameCounter
from asrtune.models.ctc.vocabulary import own_vocabulary, read_vocabulary
from asrtune.models.ctc_search import frames_needed
from asrtune.models.targets import Measure, TargetEncoder
from asrtune.models.window import Padding

_COLD_STEPS = 2000  # a random head outputs only blanks for hundreds of steps
_NOTES = {
    "extended": "The vocabulary is extended to {size} tokens, with the letters that it lacked.",
    "characters": "The training text gives a new vocabulary of {size} characters.",
    "pieces": "The training text gives a new vocabulary of {size} word pieces.",
    "phonemes": "The training text gives a new vocabulary of {size} phonemes.",
    "given": "The vocabulary is that of model_conf.tokenizer, with {size} tokens.",
}


class CtcTargetEncoder(TargetEncoder):
    fixed_window = False
    room_unit = "frames"

    def __init__(self, folder: Path, settings: Settings, fitted: Path | None) -> None:
        """Use the vocabulary that stage 2 wrote to `fitted`, or else the checkpoint's own."""
        self._folder, self._settings = folder, settings
        self.window_seconds = settings.max_seconds
        self.own = own_vocabulary(folder, settings.adapter)
        self.vocabulary = read_vocabulary(fitted) if fitted else self.own
        record = read_record(fitted / RECORD) if fitted else {}
        self.how: str = record.get("how", "kept")
        self.counts: list[int] = record.get("counts", [])  # of each token in training
        self._style = TargetStyle(self.vocabulary if self.how == "given" else self.own, settings)
        if not self.own:
            self.min_steps = _COLD_STEPS

    def encode(self, text: str, lang: str) -> list[int]:
        return self.vocabulary.encode(self._style(text, lang)) if self.vocabulary else []

    def measure(self, text: str, lang: str, text_ctc: str = "") -> Measure:
        ids, vocabulary = self.encode(text, lang), self.vocabulary
        fault = None if ids else "nothing to learn once case and punctuation are settled"
        if (
            vocabulary
            and not vocabulary.spells_bytes
            and (lacking := vocabulary.lacks(self._style(text, lang)))
        ):
            fault = f"symbols that the vocabulary lacks: {' '.join(sorted(lacking))}"
        return Measure(len(ids), frames_needed(ids), fault)

    def room(self, seconds: float) -> int:
        return self._frames(seconds)

    def why_unfit(self, seconds: float, needed: int) -> str | None:
        if not self._settings.min_seconds <= seconds <= self.window_seconds:
            limits = f"{self._settings.min_seconds:g} to {self.window_seconds:g} s"
            return f"not within model_conf.min_seconds and max_seconds, {limits}"
        return super().why_unfit(seconds, needed)

    def window(self, speech_seconds: float, padding: Padding) -> float:
        return speech_seconds

    def notes(self, langs: list[str]) -> list[str]:
        notes = [f"The adapter {self._settings.adapter} is used."] if self._settings.adapter else []
        if self.vocabulary and self.how in _NOTES:
            start = "Each starts from the nearest old ones." if self.own else "The head is new."
            notes.append(f"{_NOTES[self.how].format(size=self.vocabulary.size)} {start}")
        return notes

    @cached_property
    def _frames(self) -> FrameCounter:
        return FrameCounter(self._folder)
