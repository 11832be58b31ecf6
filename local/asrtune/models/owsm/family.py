"""The `Family` of OWSM models. Importing it does not import torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrtune.corpus.datadir import Utterance
from asrtune.models.family import Family
from asrtune.models.owsm.checkpoint import CONFIG_KEY, Checkpoint
from asrtune.models.owsm.config import Settings
from asrtune.models.owsm.stock import example, transcribe
from asrtune.models.runtime import Stock
from asrtune.models.source import named_files
from asrtune.models.targets import TargetEncoder

if TYPE_CHECKING:
    from asrtune.models.base import AsrModel
    from asrtune.models.engine import Engine


class Owsm(Family):
    name = "owsm"
    settings = Settings
    library = "espnet"
    extra = "owsm"
    engines = ("espnetez",)

    def recognises(self, folder: Path) -> bool:
        return CONFIG_KEY in named_files(folder)

    def decoding_keys(self, folder: Path) -> set[str]:
        return {"beam_size", "ctc_weight"} if Checkpoint(folder).has_decoder else set()

    def write_statistics(self, folder: Path, clips: Sequence[Utterance], out: Path) -> None:
        from asrtune.models.owsm.network import write_statistics

        write_statistics(Checkpoint(folder), clips, out)

    def stock(self) -> Stock:
        return transcribe

    def example(self, folder: Path, language: str | None, base: str) -> str:
        return example(language, base, Checkpoint(folder).has_decoder)

    def merge_adapter(self, adapter: Path, base: Path, out: Path) -> None:
        from asrtune.models.lora import merge_saved
        from asrtune.models.owsm import network

        checkpoint = Checkpoint(base)
        network.save(merge_saved(network.load(checkpoint, Settings()), adapter), checkpoint, out)

    def load_target_encoder(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> TargetEncoder:
        from asrtune.models.owsm.targets import OwsmTargetEncoder

        return OwsmTargetEncoder(Checkpoint(folder), Settings(**model_conf).lang_token)

    def load_model(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> "AsrModel":
        from asrtune.models.owsm.model import OwsmWithDecoder
        from asrtune.models.owsm.model_ctc import OwsmCtc

        checkpoint = Checkpoint(folder)
        kind = OwsmWithDecoder if checkpoint.has_decoder else OwsmCtc
        return kind(checkpoint, Settings(**model_conf))

    def check_engine_conf(self, conf: Mapping[str, Any]) -> None:
        from asrtune.models.owsm.ez import checked_conf

        checked_conf(conf)

    def load_engine(self, name: str) -> "Engine":
        from asrtune.models.owsm.ez import train

        return train
