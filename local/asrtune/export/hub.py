"""Exports for the Hugging Face hub: the merged model in its family's library, or LoRA adapters."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from asrtune.corpus.audio import Wave
from asrtune.export.base import Format, Tuned, family_usage
from asrtune.models.metadata import UNPUBLISHED, ancestry
from asrtune.models.source import TRAINED_ON, ModelSource


class Hub(Format):
    name = "hub"

    def library(self, tuned: Tuned) -> str:
        return tuned.family.library

    def write(self, tuned: Tuned, out: Path) -> None:
        shutil.copytree(tuned.folder, out, ignore=shutil.ignore_patterns(TRAINED_ON))

    def transcribe(
        self, tuned: Tuned, folder: Path, clips: Iterable[Wave], code: str | None
    ) -> Iterable[str]:
        return tuned.family.stock()(str(folder), clips, code)

    def usage(self, tuned: Tuned, code: str | None) -> str:
        return family_usage(tuned, code)


class Adapter(Format):
    name = "lora"

    def why_unfit(self, base: ModelSource, method: str) -> str:
        return "needs --method lora" if method == "full" else ""

    def library(self, tuned: Tuned) -> str:
        return "peft"

    def write(self, tuned: Tuned, out: Path) -> None:
        from asrtune.models.lora import save_adapters

        assert tuned.config.lora
        base = ancestry(tuned.base)[0] if tuned.base.is_on_hub else {"name": UNPUBLISHED}
        save_adapters(tuned.weights(), tuned.config.lora, base, out)
        for file in tuned.family.beside_adapter(tuned.folder):
            shutil.copyfile(file, out / file.name)

    def transcribe(
        self, tuned: Tuned, folder: Path, clips: Iterable[Wave], code: str | None
    ) -> Iterable[str]:
        return tuned.family.stock()(str(folder), clips, code, str(tuned.base.folder))

    def usage(self, tuned: Tuned, code: str | None) -> str:
        if tuned.base.is_on_hub:
            return family_usage(
                tuned, code, f'"{tuned.base.name}", revision="{tuned.base.revision}"'
            )
        usage = family_usage(tuned, code, '"../base"')
        return f"It needs the model that it was tuned from, here in `../base`. {usage}"
