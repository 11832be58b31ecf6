"""The `Family` of Whisper models. Importing it does not import torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrtune.models.family import Family
from asrtune.models.runtime import Stock
from asrtune.models.source import read_json
from asrtune.models.targets import TargetEncoder
from asrtune.models.whisper.config import Settings
from asrtune.models.whisper.ct2_conversion import CTranslate2
from asrtune.models.whisper.stock import example, transcribe

if TYPE_CHECKING:
    from asrtune.models.base import AsrModel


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

    def load_target_encoder(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> TargetEncoder:
        from asrtune.models.whisper.targets import WhisperTargetEncoder

        return WhisperTargetEncoder(folder, Settings(**model_conf).lang_token)

    def load_model(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> "AsrModel":
        from asrtune.models.whisper.model import WhisperAsrModel

        return WhisperAsrModel(folder, Settings(**model_conf))
