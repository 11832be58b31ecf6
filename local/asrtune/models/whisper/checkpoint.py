"""Whisper in transformers' hub layout."""

import shutil
from pathlib import Path
from typing import Any

from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from asrtune.errors import UserError
from asrtune.models.pretrained import load_pretrained
from asrtune.models.whisper.config import Settings

_TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt",
    "added_tokens.json", "special_tokens_map.json", "normalizer.json",
)  # fmt: skip


def load(folder: Path, settings: Settings) -> tuple[Any, Any]:
    """The network and its feature extractor."""
    dropouts = settings.model_dump(exclude={"lang_token"})
    network, missing = load_pretrained(WhisperForConditionalGeneration, folder, **dropouts)
    if missing:
        raise UserError(f"{folder} lacks {len(missing)} weights, such as {missing[0]}.")
    network.model.encoder.embed_positions.requires_grad_(False)  # sinusoids
    generation = network.generation_config
    generation.is_multilingual = bool(getattr(generation, "lang_to_id", None))  # if it is not said
    if any(folder.glob("*processor_config.json")):
        return network, WhisperFeatureExtractor.from_pretrained(folder)
    # A Trainer's checkpoint may have none.
    return network, WhisperFeatureExtractor(network.config.num_mel_bins)


def save(network: Any, extractor: Any, source: Path, folder: Path, code: str | None) -> None:
    """`code` becomes the language that stock runtimes use when they are given none."""
    generation = network.generation_config  # whose update() drops keys that it lacks
    if getattr(generation, "is_multilingual", False):
        generation.language, generation.task = code, "transcribe"
        generation.forced_decoder_ids = None
    network.save_pretrained(folder)
    # A saved processor would lack preprocessor_config.json and vocab.json, which converters need.
    extractor.save_pretrained(folder)
    for name in _TOKENIZER_FILES:
        if (source / name).exists():
            shutil.copyfile(source / name, folder / name)
