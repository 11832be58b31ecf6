"""What a model descends from, in a form that can be published: no folder of the user's is named."""

from collections.abc import Mapping
from contextlib import suppress

import yaml

from asrtune.errors import UserError
from asrtune.models.about import About
from asrtune.models.source import CARD, LOCAL, ModelSource

UNPUBLISHED = "an unpublished model"
_LICENCE_KEYS = ("license", "license_name", "license_link")


def ancestry(base: ModelSource) -> list[dict[str, str]]:
    """Return the name and revision of `base`, then of its own base, and so on, where known."""
    about = About.read(base.folder)
    earlier = about.ancestry or filter(None, [about.base_model])  # format 1 may have one step only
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
    return About.read(base.folder).licence


def _published(model: Mapping[str, str]) -> dict[str, str]:
    return {**model, "name": UNPUBLISHED} if model["revision"].startswith(LOCAL) else dict(model)


def _first(value: object) -> str:
    return str(value[0] if isinstance(value, list) and value else value)
