"""The LoRA adapter alone, in PEFT's layout: a few megabytes to lay over the base model."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from asrtune.corpus.audio import Wave
from asrtune.export.format import Format, Tuned, family_usage
from asrtune.models.lineage import UNPUBLISHED, ancestry
from asrtune.models.source import ModelSource


class Adapter(Format):
    name = "lora"

    def obstacle(self, base: ModelSource, method: str) -> str:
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
