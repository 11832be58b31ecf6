"""The vocabulary of a CTC head, in transformers' two formats: vocab.json and tokenizer.json."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from asrtune.errors import UserError
from asrtune.files import write_text
from asrtune.models.source import read_json

_BLANK, _UNKNOWN, _DELIMITER, _WORD_START = "[PAD]", "[UNK]", "|", "\u2581"
_SPECIAL = re.compile(r"<(?!0x)[^<>]+>|\[[A-Z]+\]")
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_PHONEME_TOKENIZER = "Wav2Vec2PhonemeCTCTokenizer"


class Vocabulary(ABC):
    spells_bytes = False  # whether byte fallback encodes characters that have no token
    is_phonemic = False

    def __init__(self, ids: dict[str, int], config: dict[str, Any]) -> None:
        """Take the id of each token, and the config of the transformers tokenizer."""
        self.ids, self._config = ids, config
        self._tokens = {number: token for token, number in ids.items()}
        self.size = max(ids.values()) + 1
        if (blank := self._named("pad_token", "<pad>")) not in ids:
            raise UserError(f"The tokenizer has no {blank}, which a CTC model needs as its blank.")
        self.blank = ids[blank]

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Return the token ids of `text`, skipping any symbol that cannot be encoded."""

    @abstractmethod
    def lacks(self, text: str) -> set[str]:
        """Return the symbols of `text` that have no token."""

    @abstractmethod
    def text(self, ids: Sequence[int]) -> str:
        """Decode ids whose CTC repeats are already collapsed."""

    @abstractmethod
    def spell(self, fragment: str) -> list[int]:
        """Encode a part of a word. A leading space marks the start of a word."""

    @abstractmethod
    def _spelling(self, token: str) -> str: ...

    @abstractmethod
    def _files(self) -> dict[str, Any]: ...

    def surface(self, number: int) -> str:
        """Return a token's text, after a space if it starts a word. Special tokens give ''."""
        token = self._tokens.get(number, _BLANK)
        return "" if number == self.blank or _SPECIAL.fullmatch(token) else self._spelling(token)

    def characters(self) -> set[str]:
        return {token for token in self.ids if len(token) == 1}

    def save(self, folder: Path) -> None:
        for name, content in (self._files() | {"tokenizer_config.json": self._config}).items():
            write_text(folder / name, json.dumps(content, ensure_ascii=False, indent=1))

    def _named(self, key: str, default: str) -> str:
        token = self._config.get(key) or default
        return str(token["content"] if isinstance(token, dict) else token)


class Symbols(Vocabulary):
    """A vocab.json vocabulary: characters with a word delimiter, or space-separated phonemes."""

    def __init__(self, ids: dict[str, int], config: dict[str, Any]) -> None:
        super().__init__(ids, {"tokenizer_class": "Wav2Vec2CTCTokenizer"} | config)
        self.is_phonemic = config.get("tokenizer_class") == _PHONEME_TOKENIZER
        self._delimiter = self._named("word_delimiter_token", _DELIMITER)
        self._lookup = {t: n for t, n in ids.items() if self.surface(n).strip()}
        if not self.is_phonemic:  # an upper-case vocabulary also encodes lower-case targets
            capitals = {t.lower(): n for t, n in self._lookup.items() if t.lower().upper() == t}
            self._lookup = capitals | self._lookup
            if self._delimiter in ids:
                self._lookup[" "] = ids[self._delimiter]

    @classmethod
    def build(cls, texts: Iterable[str], phonemic: bool) -> "Symbols":
        symbols = {symbol for text in texts for symbol in (text.split() if phonemic else text)}
        tokens = [_BLANK, _UNKNOWN, *([] if phonemic else [_DELIMITER])]
        tokens += sorted(symbols - {" ", *tokens})
        config = {"pad_token": _BLANK, "unk_token": _UNKNOWN, "bos_token": None, "eos_token": None}
        phonemes = {"tokenizer_class": _PHONEME_TOKENIZER, "do_phonemize": False}
        return cls({t: n for n, t in enumerate(tokens)}, config | phonemes if phonemic else config)

    def encode(self, text: str) -> list[int]:
        return [self._lookup[symbol] for symbol in self._split(text) if symbol in self._lookup]

    def lacks(self, text: str) -> set[str]:
        return set(self._split(text)) - self._lookup.keys()

    def text(self, ids: Sequence[int]) -> str:
        text = " ".join("".join(map(self.surface, ids)).split())
        return text.lower() if self._config.get("do_lower_case") else text

    def spell(self, fragment: str) -> list[int]:
        return self.encode(fragment.strip() or fragment)

    def _split(self, text: str) -> Sequence[str]:
        return text.split() if self.is_phonemic else text

    def _spelling(self, token: str) -> str:
        if token == self._delimiter:
            return " "
        return f" {token}" if self.is_phonemic else token

    def _files(self) -> dict[str, Any]:
        return {"vocab.json": self.ids}


class Pieces(Vocabulary):
    """A tokenizer.json vocabulary: word pieces in the style of sentencepiece."""

    def __init__(self, stored: dict[str, Any], config: dict[str, Any]) -> None:
        added = {token["content"]: token["id"] for token in stored["added_tokens"]}
        # Drop the added tokens, so that `<unk>` in a transcript is encoded as plain text.
        self._tokenizer = Tokenizer.from_str(json.dumps(stored | {"added_tokens": []}))
        super().__init__(self._tokenizer.get_vocab() | added, config)
        self._stored, self._unknown = stored, self.ids.get(self._named("unk_token", "<unk>"))
        self.spells_bytes = bool(stored["model"].get("byte_fallback"))
        self.is_extensible = (
            stored["model"]["type"] == "BPE" and max(added.values(), default=-1) < self.size - 1
        )

    @classmethod
    def build(cls, texts: Iterable[str], size: int) -> "Pieces":
        """Train a BPE vocabulary. Every character gets a token, however small `size` is."""
        tokenizer = Tokenizer(models.BPE(unk_token=_UNKNOWN))
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.Metaspace(),
            decoders.Metaspace(),
        )
        trainer = trainers.BpeTrainer(
            vocab_size=size, special_tokens=[_BLANK, _UNKNOWN], min_frequency=2, show_progress=False
        )
        tokenizer.train_from_iterator(texts, trainer)
        # ParakeetTokenizer is transformers' class that collapses CTC repeats for a tokenizer.json.
        config = {
            "tokenizer_class": "ParakeetTokenizer",
            "pad_token": _BLANK,
            "unk_token": _UNKNOWN,
        }
        return cls(json.loads(tokenizer.to_str()), config)

    def extended(self, characters: Iterable[str]) -> "Pieces":
        more = {character: n for n, character in enumerate(sorted(characters), self.size)}
        model = self._stored["model"] | {"vocab": self._stored["model"]["vocab"] | more}
        return Pieces(self._stored | {"model": model}, self._config)

    def encode(self, text: str) -> list[int]:
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [n for n in ids if n != self._unknown]

    def lacks(self, text: str) -> set[str]:
        normaliser = self._tokenizer.normalizer
        return {
            c
            for c in set(normaliser.normalize_str(text) if normaliser else text)
            if c not in self.ids
        } - {" "}

    def text(self, ids: Sequence[int]) -> str:
        return " ".join(self._tokenizer.decode([n for n in ids if self.surface(n)]).split())

    def spell(self, fragment: str) -> list[int]:
        tokens = self._tokenizer.model.tokenize(fragment.replace(" ", _WORD_START))
        if any(_BYTE.fullmatch(token.value) for token in tokens):
            return []
        return [token.id for token in tokens if token.id != self._unknown]

    def _spelling(self, token: str) -> str:
        return token.replace(_WORD_START, " ")

    def _files(self) -> dict[str, Any]:
        return {"tokenizer.json": self._stored}


def read_vocabulary(folder: Path, adapter: str | None = None) -> Vocabulary | None:
    config = read_json(folder / "special_tokens_map.json") | read_json(
        folder / "tokenizer_config.json"
    )
    for key in ("added_tokens_decoder", "processor_class", "auto_map"):
        config.pop(key, None)
    if stored := read_json(folder / "tokenizer.json"):
        return Pieces(stored, config)
    ids, default = read_json(folder / "vocab.json"), config.pop("target_lang", None)
    if is_nested(ids):
        if (adapter or default) not in ids:
            raise UserError(
                f"model_conf.adapter: {folder / 'vocab.json'} has no {adapter or default}."
            )
        ids = ids[adapter or default]
    return Symbols(ids, config) if ids else None


def own_vocabulary(folder: Path, adapter: str | None) -> Vocabulary | None:
    """Return the vocabulary of the checkpoint's head. Without a head, ignore any tokenizer."""
    has_head = "ForCTC" in str(read_json(folder / "config.json").get("architectures"))
    vocabulary = read_vocabulary(folder, adapter) if has_head else None
    if has_head and not vocabulary:
        raise UserError(
            f"{folder} has a CTC head, but no vocab.json or tokenizer.json to read it by. "
            "Copy the files of the tokenizer that it was trained with into that folder."
        )
    return vocabulary


def is_nested(ids: dict[str, Any]) -> bool:
    return any(isinstance(value, dict) for value in ids.values())
