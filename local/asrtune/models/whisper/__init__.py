"""Whisper, from tiny to large-v3 and turbo, multilingual and English-only."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrtune.config import Section, Share
from asrtune.models.family import Family, Labeller

if TYPE_CHECKING:
    from asrtune.models.recogniser import Recogniser


class Settings(Section):
    lang_token: str | None = None
    dropout: Share = 0
    attention_dropout: Share = 0
    activation_dropout: Share = 0


class Whisper(Family):
    name = "whisper"
    settings = Settings

    def recognises(self, folder: Path) -> bool:
        try:
            config = json.loads((folder / "config.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return False
        return isinstance(config, dict) and config.get("model_type") == "whisper"

    def load_labeller(self, folder: Path, model_conf: Mapping[str, Any]) -> Labeller:
        from asrtune.models.whisper.labels import WhisperLabeller

        return WhisperLabeller(folder, Settings(**model_conf).lang_token)

    def load_recogniser(self, folder: Path, model_conf: Mapping[str, Any]) -> "Recogniser":
        from asrtune.models.whisper.recogniser import WhisperRecogniser

        return WhisperRecogniser(folder, Settings(**model_conf))
