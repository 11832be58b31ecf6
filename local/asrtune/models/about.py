"""asrtune.json: what travels with a tuned model, beside its family's own files."""

from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from asrtune.config import Section
from asrtune.errors import UserError
from asrtune.files import read_record, write_record
from asrtune.models.runtime import Precision

_NAME = "asrtune.json"


class About(Section):
    """The defaults describe a model that asrtune did not tune."""

    lang: str = ""
    languages: tuple[str, ...] = ()
    lang_token: str | None = None
    base_model: dict[str, str] | None = None
    ancestry: tuple[dict[str, str], ...] = ()  # that model, then its own base, and so on
    licence: dict[str, str] = Field(default={})  # of the base model, as the hub's metadata has it
    # These two are what validation showed to cost nothing.
    short_window_seconds: float = 0  # the longest clip to hear in a short window
    precision: Precision = "fp32"  # on a CPU
    converted_from: str = ""  # the revision of the folder that a converted copy was made of

    @classmethod
    def read(cls, folder: Path) -> "About":
        try:
            return cls(**read_record(folder / _NAME)) if (folder / _NAME).exists() else cls()
        except ValidationError:
            raise UserError(f"{folder / _NAME} is damaged. Copy the model again.") from None

    def write(self, folder: Path, **changes: Any) -> None:
        write_record(
            folder / _NAME, self.model_copy(update=changes).model_dump(exclude_defaults=True)
        )

    @property
    def only_language(self) -> str:
        return self.languages[0] if len(self.languages) == 1 else ""

    @property
    def model_conf(self) -> dict[str, Any]:
        return {"lang_token": self.lang_token} if self.lang_token else {}
