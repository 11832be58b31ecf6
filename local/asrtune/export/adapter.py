"""The LoRA adapter alone, in PEFT's layout: a few megabytes to lay over the base model."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from asrtune.corpus.audio import Wave
from asrtune.export.format import Format, Tuned, python_usage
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
        save_adapters(tuned.weights(), tuned.config.lora, tuned.base, out)
        for file in tuned.family.beside_adapter(tuned.folder):
            shutil.copyfile(file, out / file.name)

    def transcribe(
        self, tuned: Tuned, folder: Path, clips: Iterable[Wave], code: str | None
    ) -> Iterable[str]:
        return tuned.family.stock()(str(folder), clips, code, str(tuned.base.folder))

    def usage(self, tuned: Tuned, code: str | None) -> str:
        name, revision = tuned.base.public.values()
        fetch = f"hf download {name} --revision {revision}"
        where = f", which `{fetch}` prints" if tuned.base.is_on_hub else ""
        usage = python_usage(tuned.family.stock(), code, "base")
        return f"`base` is the folder of the base model{where}.\n{usage}"
