"""asrtune from Python: the recipe on any dataset object, and transcribing."""

import subprocess
from pathlib import Path
from typing import Any

from asrtune.corpus.dataset import Dataset
from asrtune.decoding.formats import Transcription
from asrtune.decoding.listener import Listener
from asrtune.decoding.loading import load
from asrtune.errors import UserError
from asrtune.recipe import recipe_command

__all__ = ["Dataset", "Listener", "Transcription", "UserError", "load", "run"]


def run(**options: Any) -> None:
    """Takes the options of run.sh. A list repeats one, and a corpus may be a `Dataset`."""
    folder = Path(options.get("workdir") or ".").resolve() / "dump/python"
    words = []
    for name, given in options.items():
        values = (
            [f"{key}={value}" for key, value in given.items()] if isinstance(given, dict) else given
        )
        for value in values if isinstance(values, list | tuple) else [values]:
            if value is not None:
                words.append(
                    f"--{name}={value.save(folder) if isinstance(value, Dataset) else value}"
                )
    command, environment = recipe_command(words)
    if code := subprocess.run(command, env=environment, check=False).returncode:
        raise UserError(f"run.sh exited {code}; its message is above.")
