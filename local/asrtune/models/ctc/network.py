"""Load and save a CTC checkpoint of any architecture in transformers' hub layout."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoConfig, AutoFeatureExtractor, AutoModelForCTC, AutoTokenizer
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES
from transformers.utils import logging

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.errors import UserError
from asrtune.models.ctc.config import Regularisation, Settings
from asrtune.models.ctc.vocabulary import Vocabulary
from asrtune.models.lora import allow_adapters
from asrtune.models.pretrained import load_pretrained

_HEADS = ("lm_head", "ctc_head")
_PLACEHOLDER_SIZE = 2  # the vocabulary size of a head that is about to be replaced


def load_network(folder: Path, settings: Settings, has_head: bool) -> Any:
    logging.set_verbosity_error()  # its report would list a head that is missing on purpose
    config = _config(folder)
    _regularise(config, settings)
    network, missing = load_pretrained(AutoModelForCTC, folder, config=config)
    if any(folder.glob(f"adapter.{settings.adapter}.*")):
        network.config._name_or_path = str(folder)
        network.load_adapter(settings.adapter)
    allow_adapters(network)
    for name in missing:
        if name.endswith("masked_spec_embed"):  # published models lack it, and it would be random
            nn.init.zeros_(network.get_parameter(name))
        elif has_head or not name.startswith(_HEADS):
            raise UserError(f"{folder} lacks weights, such as {name}.")
    return network


def empty_network(folder: Path) -> Any:
    with torch.device("meta"):
        return AutoModelForCTC.from_config(_config(folder), attn_implementation=None)


def load_extractor(folder: Path) -> Any:
    try:
        extractor = AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
    except ImportError as error:
        raise UserError(f"The feature extractor of {folder} needs a library: {error}") from None
    except (OSError, ValueError):
        raise UserError(f"{folder} has no feature extractor (preprocessor_config.json).") from None
    if extractor.sampling_rate != SAMPLE_RATE:
        raise UserError(f"{folder} wants audio at {extractor.sampling_rate} Hz, not {SAMPLE_RATE}.")
    return extractor


def extract(extractor: Any, audio: Wave) -> tuple[Tensor, int]:
    """Return the features of one clip, and how many of them are not padding."""
    made = extractor(
        audio, sampling_rate=SAMPLE_RATE, return_attention_mask=True, return_tensors="pt"
    )
    return made[extractor.model_input_names[0]][0].float(), int(made["attention_mask"].sum())


def head_of(network: Any) -> Any:
    return next(getattr(network, name) for name in _HEADS if hasattr(network, name))


def configs_of(config: Any) -> Iterator[Any]:
    yield config
    yield from (getattr(config, name) for name in config.sub_configs)


def save(network: Any, extractor: Any, vocabulary: Vocabulary, folder: Path) -> None:
    network.config.pad_token_id = vocabulary.blank
    if generation := getattr(network, "generation_config", None):
        generation.pad_token_id = vocabulary.blank
    network.save_pretrained(folder)
    vocabulary.save(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # Choose the processor by architecture: the source's may have a language model that is outdated.
    name = PROCESSOR_MAPPING_NAMES.get(network.config.model_type, "Wav2Vec2Processor")
    getattr(transformers, name)(extractor, tokenizer).save_pretrained(folder)
    extractor.save_pretrained(folder)  # where older releases and converters look for it


def _config(folder: Path) -> Any:
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except ValueError as error:
        raise UserError(
            f"transformers cannot load {folder}: {str(error).splitlines()[0]}"
        ) from None
    config.vocab_size = config.vocab_size or _PLACEHOLDER_SIZE
    return config


def _regularise(config: Any, settings: Settings) -> None:
    # A minimum of two masks, which is the default, would hide most of a short clip.
    values = settings.model_dump(include=set(Regularisation.model_fields))
    for key, value in (values | {"mask_time_min_masks": 0, "apply_spec_augment": True}).items():
        owners = [part for part in configs_of(config) if hasattr(part, key)]
        if not owners and key in settings.model_fields_set:
            raise UserError(f"model_conf.{key}: a {config.model_type} model has no such setting.")
        for part in owners:
            setattr(part, key, value)
