"""The `Family`, which imports no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrtune.config import Section, Share
from asrtune.models.family import Family, Labeller
from asrtune.models.source import read_json
from asrtune.models.stock import Stock
from asrtune.models.whisper.converted import CTranslate2
from asrtune.models.whisper.stock import example, transcribe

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
    beam_size = 5
    fast_path = CTranslate2()

    def recognises(self, folder: Path) -> bool:
        return read_json(folder / "config.json").get("model_type") == "whisper"

    def stock(self) -> Stock:
        return transcribe

    def example(self, folder: Path, language: str | None, base: str) -> str:
        return example(base)

    def merge_adapter(self, adapter: Path, base: Path, out: Path) -> None:
        from transformers import WhisperForConditionalGeneration

        from asrtune.models.pretrained import merge_pretrained

        merge_pretrained(WhisperForConditionalGeneration, adapter, base, out)

    def suggestions(self, lang: str, on_gpu: bool) -> list[str]:
        sizes = ("small", "large-v3-turbo", "large-v3") if on_gpu else ("tiny", "base", "small")
        return [f"openai/whisper-{size}" for size in sizes]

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
