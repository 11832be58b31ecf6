"""Load and save a Whisper checkpoint in transformers' hub layout."""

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
    """Return the network and its feature extractor."""
    dropouts = settings.model_dump(exclude={"lang_token"})
    network, missing = load_pretrained(WhisperForConditionalGeneration, folder, **dropouts)
    if missing:
        raise UserError(f"{folder} lacks {len(missing)} weights, such as {missing[0]}.")
    network.model.encoder.embed_positions.requires_grad_(False)  # sinusoids
    generation = network.generation_config
    generation.is_multilingual = bool(getattr(generation, "lang_to_id", None))  # it may be unset
    if any(folder.glob("*processor_config.json")):
        return network, WhisperFeatureExtractor.from_pretrained(folder)
    # A Trainer's checkpoint may have none.
    return network, WhisperFeatureExtractor(network.config.num_mel_bins)


def save(network: Any, extractor: Any, source: Path, folder: Path, code: str | None) -> None:
    """Save the model, with `code` as the language that other runtimes use by default."""
    generation = network.generation_config  # set directly, since update() drops unknown keys
    if getattr(generation, "is_multilingual", False):
        generation.language, generation.task = code, "transcribe"
        generation.forced_decoder_ids = None
    network.save_pretrained(folder)
    # A saved processor would lack preprocessor_config.json and vocab.json, which converters need.
    extractor.save_pretrained(folder)
    for name in _TOKENIZER_FILES:
        if (source / name).exists():
            shutil.copyfile(source / name, folder / name)
