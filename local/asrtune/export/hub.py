"""The merged model in its family's own library, ready for the Hugging Face hub."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from asrtune.corpus.audio import Wave
from asrtune.export.format import Format, Tuned, family_usage
from asrtune.models.source import TRAINED_ON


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
