"""The `Family` of CTC models. Importing it does not import torch."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrtune.corpus.datadir import Utterance
from asrtune.models.ctc.config import Settings
from asrtune.models.ctc.stock import example, transcribe
from asrtune.models.family import Family, Texts
from asrtune.models.runtime import Stock
from asrtune.models.source import read_json
from asrtune.models.targets import TargetEncoder

if TYPE_CHECKING:
    from asrtune.models.base import AsrModel

# Model types that are also published without a head, when their architecture is not ...ForCTC.
_ENCODERS = {
    "data2vec-audio", "hubert", "sew", "sew-d", "unispeech", "unispeech-sat", "wav2vec2",
    "wav2vec2-bert", "wav2vec2-conformer", "wavlm",
}  # fmt: skip


class Ctc(Family):
    name = "ctc"
    settings = Settings
    fixed_window = False

    def recognises(self, folder: Path) -> bool:
        config = read_json(folder / "config.json")
        return config.get("model_type") in _ENCODERS or "ForCTC" in str(config.get("architectures"))

    def default_conf(
        self,
        folder: Path,
        lang: str,
        given: Collection[str] = (),
        texts: Callable[[], Texts] | None = None,
    ) -> dict[str, Any]:
        from asrtune.models.ctc.mms import adapter_for

        adapter = None if "adapter" in given else adapter_for(folder, lang, texts)
        return {"adapter": adapter} if adapter else {}

    def suggestions(self, lang: str, on_gpu: bool) -> list[str]:
        return ["ibm-granite/granite-speech-5.0-470m-turboctc"] if lang == "en" else []

    def default_method(
        self, folder: Path, model_conf: Mapping[str, Any], texts: Callable[[], Texts]
    ) -> str:
        from asrtune.models.ctc.fitting import Fitter

        return (
            "lora" if Fitter(folder, Settings(**model_conf), texts()).keeps_vocabulary else "full"
        )

    def decoding_keys(self, folder: Path) -> set[str]:
        return set()

    def extra_weights(self, model_conf: Mapping[str, Any]) -> list[str]:
        adapter = Settings(**model_conf).adapter
        return [f"adapter.{adapter}.safetensors"] if adapter else []

    def fit_vocabulary(
        self, folder: Path, model_conf: Mapping[str, Any], clips: Sequence[Utterance], out: Path
    ) -> None:
        from asrtune.models.ctc.fitting import Fitter
        from asrtune.models.ctc.frames import FrameCounter

        frames = FrameCounter(folder)
        fitter = Fitter(folder, Settings(**model_conf), [(u.text, u.lang) for u in clips])
        fitter.write(out, [frames(u.seconds) for u in clips])

    def stock(self) -> Stock:
        return transcribe

    def example(self, folder: Path, language: str | None, base: str) -> str:
        return example(base)

    def merge_adapter(self, adapter: Path, base: Path, out: Path) -> None:
        from transformers import AutoModelForCTC

        from asrtune.models.pretrained import merge_pretrained

        merge_pretrained(AutoModelForCTC, adapter, base, out)

    def load_target_encoder(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> TargetEncoder:
        from asrtune.models.ctc.targets import CtcTargetEncoder

        return CtcTargetEncoder(folder, Settings(**model_conf), vocabulary)

    def load_model(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> "AsrModel":
        from asrtune.models.ctc.model import CtcAsrModel

        return CtcAsrModel(folder, Settings(**model_conf), vocabulary)
