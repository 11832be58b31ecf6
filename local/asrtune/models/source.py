"""A model on the hub or on disk, fixed to one revision."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asrtune.config import Section
from asrtune.errors import UserError
from asrtune.files import digest, signature

_SMALL_FILES = ["*.json", "*.txt"]
_WEIGHTS = (  # in order of preference; transformers opens the second kind with weights_only
    ["model.safetensors", "model-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model-*.bin"],
)


class ModelSource(Section):
    name: str  # on the hub, or an absolute path
    revision: str
    folder: Path

    @classmethod
    def resolve(cls, name: str, earlier: "ModelSource | None" = None) -> "ModelSource":
        """A hub name is not a version, so an experiment keeps the revision that it began with."""
        if Path(name).is_absolute():
            if not Path(name).is_dir():
                raise UserError(f"--model {name} is not a folder.")
            files = {path.name: signature(path) for path in Path(name).iterdir() if path.is_file()}
            return cls(name=name, revision=f"local-{digest(files)}", folder=Path(name))
        known = earlier if earlier and earlier.name == name else None
        if known and known.folder.is_dir():
            return known
        folder = _download(name, known.revision if known else None, _SMALL_FILES)
        return cls(name=name, revision=folder.name, folder=folder)

    def fetch_weights(self, extra: Sequence[str] = ()) -> None:
        on_hub = not Path(self.name).is_absolute()
        if on_hub and (absent := [name for name in extra if not (self.folder / name).exists()]):
            _download(self.name, self.revision, absent)
        marker = self.folder / "model.safetensors"
        for patterns in _WEIGHTS:
            if on_hub and not marker.exists():
                _download(self.name, self.revision, patterns)
            if any(any(self.folder.glob(pattern)) for pattern in patterns):
                return
        raise UserError(f"{self.name} has no weights (model.safetensors or pytorch_model.bin).")


def read_json(path: Path) -> dict[str, Any]:
    """One of a checkpoint's small files. One that is absent is empty."""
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
            f"--model {name} is not a folder here, and could not be fetched from the Hugging Face "
            f"hub. Check the name and the connection. ({str(error).strip().splitlines()[0]})"
        ) from None
