"""The keys of `model_conf` for OWSM."""

from typing import Annotated

from pydantic import Field

from asrtune.config import Section, Share


class Settings(Section):
    lang_token: str | None = None
    ctc_weight: Annotated[float, Field(gt=0, lt=1)] | None = None  # None: the checkpoint's
    dropout: Share = 0
    attention_dropout: Share = 0
