"""Convert Whisper to a CTranslate2 folder that both faster-whisper and asrtune can read."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrtune.models.runtime import FastPath, Precision, Runtime
from asrtune.models.source import read_json

# The config keys that `WhisperTargetEncoder` reads. CTranslate2 ignores keys that it does not know.
_CONFIG_KEYS = (
    "model_type", "vocab_size", "eos_token_id", "max_source_positions", "max_target_positions",
)  # fmt: skip


class CTranslate2(FastPath):
    format = "ctranslate2"

    def is_converted(self, folder: Path) -> bool:
        return (folder / "model.bin").exists() and "suppress_ids" in read_json(
            folder / "config.json"
        )

    def convert(self, folder: Path, out: Path) -> None:
        from ctranslate2.converters import TransformersConverter
        from transformers import AutoTokenizer

        from asrtune.models.whisper import checkpoint
        from asrtune.models.whisper.config import Settings

        network, extractor = checkpoint.load(folder, Settings())

        class Converter(TransformersConverter):
            def load_model(self, *_: Any, **__: Any) -> Any:
                """Reuse our network, since the converter would leave missing weights random."""
                return network

        Converter(str(folder)).convert(str(out), quantization="float16")
        config = read_json(out / "config.json")
        config |= {key: getattr(network.config, key) for key in _CONFIG_KEYS}
        (out / "config.json").write_text(json.dumps(config, indent=1), encoding="utf-8")
        shutil.copyfile(folder / "generation_config.json", out / "generation_config.json")
        # Without these, faster-whisper would take 80 mel bins, and fetch whisper-tiny's tokenizer.
        extractor.save_pretrained(out)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        tokenizer.backend_tokenizer.save(str(out / "tokenizer.json"), pretty=False)

    def load(
        self, converted: Path, model_conf: Mapping[str, Any], beam_size: int, precision: Precision
    ) -> Runtime:
        from asrtune.models.whisper.ct2_runtime import CTranslate2Runtime

        return CTranslate2Runtime(converted, model_conf.get("lang_token"), beam_size, precision)
