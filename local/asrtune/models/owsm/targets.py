"""Encode text as OWSM's labels. Ids come from the checkpoint's `token_list`, not sentencepiece."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import filterfalse

from asrtune import language
from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.errors import UserError
from asrtune.models.ctc_search import frames_needed
from asrtune.models.metadata import ModelMetadata
from asrtune.models.owsm.checkpoint import Checkpoint
from asrtune.models.owsm.espnet import require
from asrtune.models.seq2seq.targets import BpeDropout, Languages, Seq2SeqTargetEncoder, Specials
from asrtune.models.targets import Measure
from asrtune.models.window import Window

PREFIX_FRAMES = 2  # OWSM-CTC's input has the language and the task before the audio
_LANGUAGE = re.compile(r"<(?!asr|sos|eos|sop|unk)([a-z]{3})>")
_WORD_START = "▁"
_FRAMING_TOKENS = 2  # the language and the task, which OWSM-CTC also outputs


class OwsmTargetEncoder(Seq2SeqTargetEncoder):
    max_positions = 5000  # the length of ESPnet's table of sinusoids
    room_unit = "frames"
    scores_task = True
    allows_cut_off = False  # the CTC loss would train it to output nothing for speech

    def __init__(self, checkpoint: Checkpoint, lang_token: str | None = None) -> None:
        self._checkpoint, self._tokens = checkpoint, checkpoint.tokens
        self._ids = {token: number for number, token in enumerate(self._tokens)}
        try:
            self._pieces = require("sentencepiece").SentencePieceProcessor(str(checkpoint.pieces))
        except RuntimeError:
            raise UserError(f"{checkpoint.pieces} is damaged. Fetch the model again.") from None
        conf = checkpoint.conf("preprocessor")
        self.window_seconds = checkpoint.window_seconds
        self.times_of_nothing = (0.0, self.window_seconds)
        self.time_step_seconds = conf.get("speech_resolution", 0.02)
        self.blank, self.no_prompt, self._unknown = map(self._special, ("<blank>", "<na>", "<unk>"))
        start, end, prompt, task = map(self._special, ("<sos>", "<eos>", "<sop>", "<asr>"))
        times = [self.blank] * 3  # OWSM-CTC has none
        if checkpoint.has_decoder:
            keys = ("notime_symbol", "first_time_symbol", "last_time_symbol")
            times = [self._special(conf.get(key, key)) for key in keys]
        self.specials = Specials(start, end, prompt, task, *times[:2])
        self.times = range(times[1], times[2] + 1)
        found = filter(None, map(_LANGUAGE.fullmatch, self._tokens))
        codes = sorted((m[1] for m in found if language.is_code(m[1])), key="eng".__ne__)
        metadata = ModelMetadata.read(checkpoint.folder)
        if "zh" in metadata.languages and not metadata.ancestry and "cmn" in codes:
            codes = [code for code in codes if code != "zho"]  # format 1 trained Chinese as <cmn>
        if not codes:
            raise UserError(f"{checkpoint.weights} is a model with no language token like <eng>.")
        self.languages = Languages({code: self._ids[f"<{code}>"] for code in codes}, lang_token)

    @cached_property
    def splitter(self) -> BpeDropout:
        return BpeDropout({p: n for p, n in self._ids.items() if not _is_special(p)}, _WORD_START)

    def notes(self, langs: list[str]) -> list[str]:
        return [self._language_note(lang, self.languages.code(lang) or "") for lang in langs]

    def encode(self, text: str, first: bool = False) -> list[int]:
        return [self._ids.get(piece, self._unknown) for piece in self._split(text)]

    def text(self, tokens: Iterable[int]) -> str:
        pieces = filterfalse(_is_special, (self._tokens[number] for number in tokens))
        return " ".join("".join(pieces).replace(_WORD_START, " ").split())

    def surface(self, token: int) -> str:
        piece = self._tokens[token]
        return "" if _is_special(piece) else piece.replace(_WORD_START, " ")

    def spoken(self, window: Window, for_ctc: bool) -> list[int]:
        """Encode all of a window's text. `for_ctc` uses each segment's `text_ctc`, if set."""
        texts = ((for_ctc and segment.text_ctc) or segment.text for segment in window.segments)
        return [token for text in texts for token in self.encode(text)]

    def language_and_task(self, lang: str) -> list[int]:
        return self.prefix(lang, timestamps=True)[1:]

    def measure(self, text: str, lang: str, text_ctc: str = "") -> Measure:
        texts = [text, text_ctc] if text_ctc else [text]
        encoded, fault = list(map(self.encode, texts)), None
        if any(self._unknown in ids for ids in encoded):
            lacking = set(self._split(" ".join(texts))) - self._ids.keys()
            fault = f"symbols that the vocabulary lacks: {' '.join(sorted(lacking))}"
        return Measure(len(encoded[0]), max(map(frames_needed, encoded)), fault)

    def room(self, seconds: float) -> int:
        """Return the frames left for CTC labels in the shortest window that the clip may get."""
        samples = round(self.window(seconds, "short") * SAMPLE_RATE)
        return self._checkpoint.frames(samples) - _FRAMING_TOKENS

    def _split(self, text: str) -> list[str]:
        """Split text into pieces. A special token in it, such as `<eng>`, becomes characters."""
        pieces = self._pieces.encode(text, out_type=str)
        return [part for piece in pieces for part in (piece if _is_special(piece) else [piece])]

    def _special(self, token: str) -> int:
        if token not in self._ids:
            raise UserError(f"{self._checkpoint.weights} is a model with no token {token}.")
        return self._ids[token]

    @staticmethod
    def _language_note(lang: str, code: str) -> str:
        note = f"In ESPnet, decode {lang} with lang_sym='<{code}>'."
        if language.is_same(lang, code):
            return note
        return f"{note} It is a stand-in; --set model_conf.lang_token=CODE chooses another."


def _is_special(token: str) -> bool:
    """Return whether a token is special, by the rule that ESPnet's decoding uses."""
    return token.startswith("<") and token.endswith(">")
