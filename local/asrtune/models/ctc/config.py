"""The keys of `model_conf` for a CTC model."""

from pathlib import Path
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from asrtune.config import Section, Share


class Regularisation(Section):
    """Overrides for the model's own config. Each applies only if the architecture has it."""

    attention_dropout: Share = 0
    activation_dropout: Share = 0
    feat_proj_dropout: Share = 0
    hidden_dropout: Share = 0
    final_dropout: Share = 0
    layerdrop: Share = 0
    mask_time_prob: Share = 0.05
    mask_time_length: PositiveInt = 10
    mask_feature_prob: Share = 0
    mask_feature_length: PositiveInt = 10


class Settings(Regularisation):
    vocabulary: Literal["auto", "keep", "characters", "pieces", "phonemes"] = "auto"
    vocabulary_size: PositiveInt | None = None  # the number of word pieces
    tokenizer: Path | None = None  # a folder, whose vocabulary is used in place of a built one
    case: Literal["auto", "keep", "lower"] = "auto"
    keep_characters: str = ""
    ignore_characters: str = ""

    min_seconds: NonNegativeFloat = 0
    max_seconds: PositiveFloat = 30
    loss: Literal["sum", "mean"] = "sum"
    freeze_feature_encoder: bool = True
    adapter: str | None = None  # the name of an MMS language adapter
    adapters_only: bool = False
