"""ESPnet's layout of a model, on the hub and in a zip: one file names the others."""

from pathlib import Path
from typing import Any

import yaml

from asrtune.errors import UserError

META = "meta.yaml"


def named_files(folder: Path) -> dict[str, Path]:
    """The config and the weights, by ESPnet's keys. A folder of another layout has none."""
    meta = read_yaml(folder / META) if (folder / META).is_file() else {}
    groups = (meta.get(key) for key in ("yaml_files", "files"))
    names = {
        key: name for group in groups if isinstance(group, dict) for key, name in group.items()
    }
    return {key: inside(folder, name) for key, name in names.items()}


def inside(folder: Path, name: object) -> Path:
    """ESPnet's downloader makes a config's paths absolute, and the folder may have moved since."""
    path = Path(str(name))
    if ".." not in path.parts:
        if not path.is_absolute():
            return folder / path
        for start in range(1, len(path.parts)):
            if (found := folder.joinpath(*path.parts[start:])).is_file():
                return found
    raise UserError(f"{folder} names {name}, which is not inside it.")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.load(path.read_bytes(), yaml.CSafeLoader))
    except (yaml.YAMLError, ValueError, TypeError):
        raise UserError(f"{path} is damaged. Fetch the model again.") from None
