"""Read and write asrtune.json, the metadata saved beside a tuned model's own files."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, ValidationError

from asrtune.config import Section
from asrtune.errors import UserError
from asrtune.files import read_record, write_record
from asrtune.models.runtime import Precision
from asrtune.models.source import CARD, LOCAL, ModelSource

_NAME = "asrtune.json"
UNPUBLISHED = "an unpublished model"
_LICENCE_KEYS = ("license", "license_name", "license_link")


class ModelMetadata(Section):
    """The contents of asrtune.json. The defaults describe a model that asrtune did not tune."""

    lang: str = ""
    languages: tuple[str, ...] = ()
    lang_token: str | None = None
    base_model: dict[str, str] | None = None
    ancestry: tuple[dict[str, str], ...] = ()  # the base model, then its own base, and so on
    licence: dict[str, str] = Field(default={})  # of the base model, as the hub's metadata has it
    # The next two are decoding shortcuts that validation showed to cost no accuracy.
    short_window_seconds: float = 0  # the longest clip to decode in a short window
    precision: Precision = "fp32"  # on a CPU
    converted_from: str = ""  # in a converted copy, the revision of the original folder

    @classmethod
    def read(cls, folder: Path) -> "ModelMetadata":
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


def ancestry(base: ModelSource) -> list[dict[str, str]]:
    """Return the name and revision of `base`, then of its own base, and so on, where known."""
    metadata = ModelMetadata.read(base.folder)
    earlier = metadata.ancestry or filter(None, [metadata.base_model])  # format 1 may lack ancestry
    return list(map(_published, [base.model_dump(include={"name", "revision"}), *earlier]))


def licence(base: ModelSource) -> dict[str, str]:
    """Return the hub's metadata for the licence of `base`, from its card or from its ancestor's."""
    with suppress(UserError):  # there may be no network
        base.fetch([CARD])
    with suppress(OSError, ValueError, TypeError, yaml.YAMLError):
        start, header, _ = (base.folder / CARD).read_text(encoding="utf-8").split("---", 2)
        metadata = {} if start.strip() else dict(yaml.safe_load(header))
        if metadata.get("license", "unknown") != "unknown":
            return {key: _first(metadata[key]) for key in _LICENCE_KEYS if key in metadata}
    return ModelMetadata.read(base.folder).licence


def _published(model: Mapping[str, str]) -> dict[str, str]:
    return {**model, "name": UNPUBLISHED} if model["revision"].startswith(LOCAL) else dict(model)


def _first(value: object) -> str:
    return str(value[0] if isinstance(value, list) and value else value)
