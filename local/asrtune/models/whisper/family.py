"""The `Family`, which imports no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrtune.config import Section, Share
from asrtune.models.family import Family, Labeller
from asrtune.models.source import read_json
from asrtune.models.stock import Stock
from asrtune.models.whisper.converted import CTranslate2
from asrtune.models.whisper.stock import transcribe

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
    fast_path = CTranslate2()

    def recognises(self, folder: Path) -> bool:
        return read_json(folder / "config.json").get("model_type") == "whisper"

    def stock(self) -> Stock:
        return transcribe

    def load_labeller(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> Labeller:
        from asrtune.models.whisper.labels import WhisperLabeller

        return WhisperLabeller(folder, Settings(**model_conf).lang_token)

    def load_recogniser(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> "Recogniser":
        from asrtune.models.whisper.recogniser import WhisperRecogniser

        return WhisperRecogniser(folder, Settings(**model_conf))
