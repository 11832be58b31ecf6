"""Resolve the model name that a user gives to a folder that the model's family can load."""

import os
import shutil
import sys
from pathlib import Path

from asrtune.errors import UserError
from asrtune.files import atomically, digest
from asrtune.layering import anchored_model
from asrtune.models.metadata import ModelMetadata, ancestry, licence
from asrtune.models.registry import family_of
from asrtune.models.source import LOCAL, TRAINED_ON, ModelSource, read_json

_ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_WEIGHTS = ["adapter_model.safetensors", "adapter_model.bin"]


def model_named(typed: str | Path, workdir: Path) -> str:
    """Return a hub name or an absolute path. An experiment's folder or tag gives its model."""
    name = str(anchored_model(typed, Path.cwd()))
    folder = workdir.absolute() / "exp" / name  # which is `name` itself, if that is absolute
    if not os.path.exists(folder / "experiment.json"):
        return name
    if not (folder / "model").exists():
        raise UserError(f"The experiment {folder} has no model yet. Run it to stage 3.")
    return str(folder / "model")


def experiment_of(source: ModelSource) -> Path | None:
    """Return the folder of the experiment that contains this model or export, or None."""
    parent = Path(source.name).parent
    folder = parent.parent if parent.name == "export" else parent
    return folder if folder.is_absolute() and (folder / "experiment.json").exists() else None


def resolve_model(name: str, keep_in: Path, earlier: ModelSource | None = None) -> ModelSource:
    """Locate a model. A zip is unpacked, or a PEFT adapter merged, once, into `keep_in`."""
    source = ModelSource.resolve(name, earlier, keep_in)
    config = read_json(source.folder / _ADAPTER_CONFIG)
    if not config or any(source.folder.glob("model*.safetensors")):
        return source
    base = _base_of(source, config, keep_in)
    revision = LOCAL + digest([source.revision, base.revision])
    if not (folder := keep_in / revision).exists():
        print(f"Merging the adapter {source.name} into {base.name} once.", file=sys.stderr)
        _merge(source, base, folder)
    return ModelSource(name=name, revision=revision, folder=folder)


def _base_of(adapter: ModelSource, config: dict[str, str], keep_in: Path) -> ModelSource:
    """Find an adapter's base model. An export omits a local base, so its experiment is read."""
    named = {
        "name": config.get("base_model_name_or_path") or "",
        "revision": config.get("revision"),
    }
    if experiment := experiment_of(adapter):
        named = read_json(experiment / "experiment.json")["source"]
    name, revision = str(anchored_model(named["name"], adapter.folder)), named["revision"]
    if not name or name == str(adapter.folder):
        name = "a model that it does not name"
    pinned = None
    if revision and not revision.startswith(LOCAL):
        pinned = ModelSource(name=name, revision=revision, folder=Path(os.devnull))
    try:
        return resolve_model(name, keep_in, pinned)
    except UserError:
        raise UserError(
            f"{adapter.name} is a PEFT adapter for {name}, which is neither here nor on the hub. "
            f"Put that model's folder as base_model_name_or_path in its {_ADAPTER_CONFIG}."
        ) from None


def _merge(adapter: ModelSource, base: ModelSource, folder: Path) -> None:
    adapter.fetch(_ADAPTER_WEIGHTS)
    if not any((adapter.folder / name).exists() for name in _ADAPTER_WEIGHTS):
        raise UserError(f"{adapter.name} is a PEFT adapter without its {_ADAPTER_WEIGHTS[0]}.")
    base.fetch_weights()
    with atomically(folder) as partial:
        partial.mkdir()
        family_of(base).merge_adapter(adapter.folder, base.folder, partial)
        if (base.folder / TRAINED_ON).exists():
            shutil.copyfile(base.folder / TRAINED_ON, partial / TRAINED_ON)
        lineage = {"ancestry": tuple(ancestry(base)), "licence": licence(base)}
        ModelMetadata.read(adapter.folder).write(partial, **lineage)
