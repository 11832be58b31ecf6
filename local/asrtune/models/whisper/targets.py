"""Encode text as Whisper's labels. Every special token's id is read from the checkpoint."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.errors import UserError
from asrtune.models.seq2seq.targets import BpeDropout, Languages, Seq2SeqTargetEncoder, Specials
from asrtune.models.source import read_json
from asrtune.models.targets import Measure
from asrtune.scoring.normalise import is_unspaced

FRAME_SECONDS = 0.02  # of the encoder's output
_USUAL_FRAMES, _USUAL_POSITIONS, _MULTILINGUAL_TOKENS = 1500, 448, 51865
_FRAMING_TOKENS = 6  # start, language, task, a segment's two times, and end


def frames_in(samples: int) -> int:
    return round(samples / SAMPLE_RATE / FRAME_SECONDS)


class WhisperTargetEncoder(Seq2SeqTargetEncoder):
    time_step_seconds = FRAME_SECONDS
    scores_task = False
    times_of_nothing = (0.0,)

    def __init__(self, folder: Path, lang_token: str | None = None) -> None:
        config = {"vocab_size": _MULTILINGUAL_TOKENS} | read_json(folder / "config.json")
        generation = read_json(folder / "generation_config.json")
        multilingual = config["vocab_size"] >= _MULTILINGUAL_TOKENS
        needed = ["no_timestamps_token_id", *["lang_to_id", "task_to_id"] * multilingual]
        if lacking := [key for key in needed if not generation.get(key)]:
            raise UserError(
                f"{folder / 'generation_config.json'} does not name Whisper's special tokens: it "
                f"has no {lacking[0]}. Copy that file from the openai/whisper model of its size."
            )
        frames = config.get("max_source_positions", _USUAL_FRAMES)
        self.window_seconds = round(frames * FRAME_SECONDS, 2)
        self.max_positions = config.get("max_target_positions", _USUAL_POSITIONS)
        self.specials = Specials(
            start=(config | generation)["decoder_start_token_id"],
            end=(generation | config)["eos_token_id"],
            prompt=generation.get("prev_sot_token_id"),
            task=generation["task_to_id"]["transcribe"] if multilingual else None,
            no_timestamps=generation["no_timestamps_token_id"],
            first_time=generation["no_timestamps_token_id"] + 1,
            no_speech=generation["no_timestamps_token_id"] - 1,  # its name differs among releases
        )
        self.times = range(self.specials.first_time, config["vocab_size"])
        ids = generation["lang_to_id"] if multilingual else {}
        by_data = sorted(ids, key=lambda name: ids[name])  # ids are in order of training data
        self.languages = Languages({name.strip("<|>"): ids[name] for name in by_data}, lang_token)
        self._tokenizer = plain_text_tokenizer(folder)
        self._space = self._tokenizer.encode(" ").ids[0]

    @cached_property
    def splitter(self) -> BpeDropout:
        ids = {
            piece: n for piece, n in self._tokenizer.get_vocab().items() if n < self.specials.end
        }
        return BpeDropout(ids, self._tokenizer.encode(" ").tokens[0])

    def notes(self, langs: list[str]) -> list[str]:
        return list(filter(None, map(self._language_note, langs)))

    def _language_note(self, lang: str) -> str | None:
        code = self.languages.code(lang)
        if not self.lacks(lang):
            return None
        if code is None:
            return f"This model knows only English. A multilingual one would learn {lang} sooner."
        return (
            f"The token <|{code}|> stands in for {lang}, and is saved as the model's language. "
            "--set model_conf.lang_token=CODE chooses another."
        )

    def measure(self, text: str, lang: str, text_ctc: str = "") -> Measure:
        count = len(self.encode(text))
        return Measure(count, count)

    def room(self, seconds: float) -> int:
        return self.max_positions - _FRAMING_TOKENS

    def text(self, tokens: Iterable[int]) -> str:
        plain = [token for token in tokens if token < self.specials.end]
        return " ".join(self._tokenizer.decode(plain).split())

    def encode(self, text: str, first: bool = False) -> list[int]:
        """Encode text as Whisper outputs it: with a leading space, in scripts that have spaces."""
        tokens: list[int] = self._tokenizer.encode(text if is_unspaced([text]) else f" {text}").ids
        # Stock decoding forbids a bare space as the first token, so it must not be a target.
        return tokens[1:] if first and tokens[:1] == [self._space] else tokens


def plain_text_tokenizer(folder: Path) -> Tokenizer:
    """Load the BPE without its added tokens, so that `<|en|>` in a transcript is plain text."""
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
