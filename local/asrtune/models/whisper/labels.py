"""Whisper's token sequences. Every special id is read from the checkpoint."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from asrtune import language
from asrtune.errors import UserError
from asrtune.models.family import Labeller, Measure
from asrtune.models.source import read_json
from asrtune.models.window import Window
from asrtune.scoring.normalise import is_unspaced

FRAME_SECONDS = 0.02  # of the encoder's output, and the step of the timestamp tokens
_FRAMING_TOKENS = 6  # start, language, task, a segment's two times, and end


class Labels(NamedTuple):
    tokens: list[int]
    scored: list[int]  # the positions in `tokens` that the loss is taken on


class WhisperLabeller(Labeller):
    def __init__(self, folder: Path, lang_token: str | None = None) -> None:
        config, generation = (
            read_json(folder / "config.json"),
            read_json(folder / "generation_config.json"),
        )
        if "no_timestamps_token_id" not in generation:
            raise UserError(
                f"{folder / 'generation_config.json'} does not name Whisper's special tokens. "
                "Copy that file from the openai/whisper model of the same size."
            )
        self.window_seconds = round(config["max_source_positions"] * FRAME_SECONDS, 2)
        self._max_tokens = config["max_target_positions"] - _FRAMING_TOKENS
        self.start: int = generation["decoder_start_token_id"]
        self.no_timestamps: int = generation["no_timestamps_token_id"]
        self.end: int = config["eos_token_id"]
        self._languages: dict[str, int] = {}
        if generation.get("is_multilingual"):
            self._transcribe: int = generation["task_to_id"]["transcribe"]
            by_id = sorted(generation["lang_to_id"].items(), key=lambda item: item[1])
            self._languages = {token.strip("<|>"): number for token, number in by_id}
        if lang_token and lang_token not in self._languages:
            known = ", ".join(sorted(self._languages)) or "none"
            raise UserError(
                f"model_conf.lang_token: no token {lang_token}. The model has: {known}."
            )
        self._forced_code = lang_token
        self._codes: dict[str, str] = {}
        self._tokenizer = _plain_text_tokenizer(folder)
        self._space = self._tokenizer.encode(" ").ids[0]

    def language_code(self, lang: str) -> str | None:
        """Whisper's code for `lang` or for its stand-in. English-only models have none."""
        if self._forced_code or not self._languages:
            return self._forced_code
        if lang not in self._codes:  # ids are in order of training data, so the first is the best
            self._codes[lang] = language.nearest(lang, list(self._languages))
        return self._codes[lang]

    def notes(self, langs: list[str]) -> list[str]:
        return list(filter(None, map(self._language_note, langs)))

    def _language_note(self, lang: str) -> str | None:
        code = self.language_code(lang)
        if language.is_same(lang, code or "en"):
            return None
        if code is None:
            return f"This model knows only English. A multilingual one would learn {lang} sooner."
        return (
            f"The token <|{code}|> stands in for {lang}, and is saved as the model's language. "
            "--set model_conf.lang_token=CODE chooses another."
        )

    def prefix(self, lang: str, timestamps: bool = False) -> list[int]:
        code = self.language_code(lang)
        task = [self._languages[code], self._transcribe] if code else []
        return [self.start, *task, *([] if timestamps else [self.no_timestamps])]

    def labels(self, window: Window) -> Labels:
        tokens = self.prefix(window.lang, window.timestamps)
        prefix_length = len(tokens)
        for n, segment in enumerate(window.segments):
            text = self._encode(segment.text, first=n == 0)
            if window.timestamps:
                text = [self._time(segment.start), *text, self._time(segment.end)]
            tokens += text
        if window.timestamps and window.cut_off_at is not None:
            tokens.append(self._time(window.cut_off_at))
        tokens.append(self.end)
        # The language is scored for runtimes that detect it. Every runtime forces the task.
        scored = [1] if self._languages else []
        return Labels(tokens, [*scored, *range(prefix_length, len(tokens))])

    def measure(self, text: str, lang: str) -> Measure:
        count = len(self._encode(text, first=False))
        return Measure(count, count)

    def room(self, seconds: float) -> int:
        return int(self._max_tokens)

    def text(self, tokens: Iterable[int]) -> str:
        return " ".join(self._tokenizer.decode([t for t in tokens if t < self.end]).split())

    def _encode(self, text: str, first: bool) -> list[int]:
        """As Whisper writes: with a leading space, in scripts that have spaces."""
        tokens: list[int] = self._tokenizer.encode(text if is_unspaced([text]) else f" {text}").ids
        # Stock decoding forbids a bare space as the first token, so it must not be taught.
        return tokens[1:] if first and tokens[:1] == [self._space] else tokens

    def _time(self, seconds: float) -> int:
        return self.no_timestamps + 1 + round(min(seconds, self.window_seconds) / FRAME_SECONDS)


def _plain_text_tokenizer(folder: Path) -> Tokenizer:
    """The checkpoint's BPE without its added tokens, so that `<|en|>` in a transcript is text."""
    if (folder / "tokenizer.json").exists():
        bpe = Tokenizer.from_file(str(folder / "tokenizer.json")).model
        bpe.dropout = None
    elif (folder / "vocab.json").exists():
        bpe = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
    else:
        raise UserError(f"{folder} has no tokenizer. Copy tokenizer*.json from its base model.")
    tokenizer = Tokenizer(bpe)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
