"""Find and download a model on the hub or on disk, pinned to one revision."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from asrtune.config import Section
from asrtune.contents import content_digests
from asrtune.errors import UserError
from asrtune.files import atomically, digest

CARD, LOCAL = "README.md", "local-"  # LOCAL prefixes the revision of a model that is not on the hub
TRAINED_ON = "trained_on"  # a file in a model's folder that exports must never include
UNKNOWN_CONTENT = "unknown"
_NOT_THE_MODEL = (TRAINED_ON, CARD, "optimizer", ".")  # prefixes of files left out of the digest
_SMALL_FILES = ["*.json", "*.txt", "*.yaml", "*bpe.model", "*feats_stats.npz", CARD]
_WEIGHTS = (  # in order of preference; transformers opens the second kind with weights_only
    ["model.safetensors", "model-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model-*.bin"],
)
META = "meta.yaml"


class ModelSource(Section):
    name: str  # on the hub, or an absolute path
    revision: str
    folder: Path
    content: str = ""  # digest of a local model's files; format 1 (asrtune 0.1.0) recorded none

    @classmethod
    def resolve(
        cls, name: str, earlier: "ModelSource | None" = None, unpack_in: Path | None = None
    ) -> "ModelSource":
        """Pin `name` to a revision, keeping that of `earlier`, since a hub model can change."""
        known = earlier if earlier and earlier.name == name else None
        if (path := Path(name)).is_absolute():
            is_zip = path.suffix.lower() == ".zip" and path.is_file()
            if not (path.is_dir() or (is_zip and unpack_in)):
                raise UserError(f"The model {name} is not a folder or a .zip.")
            content = _content(path)
            # An experiment of format 1 keeps its revision, which was made of sizes and times.
            is_same = known and (known.content or known.revision) in (
                content,
                UNKNOWN_CONTENT,
                _format_1_revision(path),
            )
            revision = known.revision if known and is_same else LOCAL + content
            folder = _unpack(path, unpack_in / revision) if is_zip and unpack_in else path
            return cls(name=name, revision=revision, folder=folder, content=content)
        if known and known.folder.is_dir():
            return known
        folder = _download(name, known.revision if known else None, _SMALL_FILES)
        return cls(name=name, revision=folder.name, folder=folder)

    @property
    def is_on_hub(self) -> bool:
        return not self.revision.startswith(LOCAL)

    @property
    def label(self) -> str:
        """Return a short name for result tables: the hub name, or else the tag or folder."""
        path = Path(self.name)
        if not path.is_absolute():
            return self.name
        if path.parent.name == "export":
            return f"{path.parent.parent.name}/{path.name}"
        return path.parent.name if path.name == "model" else path.name

    def fetch(self, patterns: list[str]) -> None:
        """Download the files that match `patterns`, if this is a hub model and none is here yet."""
        if self.is_on_hub and not any(any(self.folder.glob(pattern)) for pattern in patterns):
            _download(self.name, self.revision, patterns)

    def fetch_weights(self, extra: Sequence[str] = ()) -> None:
        named = [str(file.relative_to(self.folder)) for file in named_files(self.folder).values()]
        if self.is_on_hub and (absent := self._absent([*named, *extra])):
            _download(self.name, self.revision, absent)
        if absent := self._absent(named):
            raise UserError(f"{self.name} lacks {absent[0]}, which its {META} names.")
        if not named:
            self._fetch_by_pattern()

    def _absent(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if not (self.folder / name).exists()]

    def _fetch_by_pattern(self) -> None:
        marker = self.folder / "model.safetensors"
        for patterns in _WEIGHTS:
            if self.is_on_hub and not marker.exists():
                _download(self.name, self.revision, patterns)
            if any(any(self.folder.glob(pattern)) for pattern in patterns):
                return
        raise UserError(f"{self.name} has no weights (model.safetensors or pytorch_model.bin).")


def _files(path: Path) -> dict[str, Path]:
    if path.is_file():
        return {"": path}
    files = [*filter(Path.is_file, path.iterdir()), *named_files(path).values()]
    return {str(file.relative_to(path)): file for file in files}


def _content(path: Path) -> str:
    files = {name: f for name, f in _files(path).items() if not name.startswith(_NOT_THE_MODEL)}
    return digest(dict(zip(files, content_digests([*files.values()]), strict=True)))


def _format_1_revision(path: Path) -> str:
    found = {
        name: f.stat() for name, f in _files(path).items() if f.exists() and name != TRAINED_ON
    }
    states = {name: (status.st_size, status.st_mtime_ns) for name, status in found.items()}
    return LOCAL + digest(states.get("", states))


def _unpack(archive: Path, folder: Path) -> Path:
    """Unzip once, and return the model's folder: `folder`, or the only folder inside it."""
    if not folder.exists():
        try:
            with zipfile.ZipFile(archive) as packed, atomically(folder) as partial:
                partial.mkdir()
                size = sum(member.file_size for member in packed.infolist())
                if size > shutil.disk_usage(partial).free:
                    raise UserError(
                        f"{folder.parent} has no room for {size / 1e9:.1f} GB of model."
                    )
                packed.extractall(partial)
        except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise UserError(f"The model {archive} is not a whole zip: {error}") from None
    inside = [path for path in folder.iterdir() if path.name != "__MACOSX"]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def read_json(path: Path) -> dict[str, Any]:
    """Read one of a checkpoint's JSON files. Return an empty dict if it does not exist."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged. Fetch the model again.") from None


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

    (disable_progress_bars if patterns is _SMALL_FILES else enable_progress_bars)()
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise UserError(
            f"The model {name} is not a folder here, and could not be fetched from the Hugging "
            f"Face hub. Check the name and the connection. ({str(error).strip().splitlines()[0]})"
        ) from None


def named_files(folder: Path) -> dict[str, Path]:
    """Return the config and weights named in ESPnet's meta.yaml, by key, or {} if it is absent."""
    meta = read_yaml(folder / META) if (folder / META).is_file() else {}
    groups = (meta.get(key) for key in ("yaml_files", "files"))
    names = {
        key: name for group in groups if isinstance(group, dict) for key, name in group.items()
    }
    return {key: inside(folder, name) for key, name in names.items()}


def inside(folder: Path, name: object) -> Path:
    """Find a config's path in `folder`. ESPnet makes paths absolute, and the folder may move."""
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
