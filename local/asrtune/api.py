"""The Python API: run the recipe on any dataset object, evaluate models, and transcribe audio."""

import subprocess
from pathlib import Path
from typing import Any

from asrtune.commands import evaluate as evaluation
from asrtune.corpus.dataset import Dataset
from asrtune.decoding.loading import load
from asrtune.decoding.pipeline import Pipeline
from asrtune.decoding.writers import Transcription
from asrtune.errors import UserError
from asrtune.recipe import as_pairs, recipe_command

__all__ = ["Dataset", "Pipeline", "Transcription", "UserError", "evaluate", "load", "run"]


def run(**options: Any) -> None:
    """Run the recipe with run.sh's options. A list repeats one, and a corpus may be a `Dataset`."""
    command, environment = recipe_command([f"--{pair}" for pair in as_pairs(_plain(options))])
    if code := subprocess.run(command, env=environment, check=False).returncode:
        raise UserError(f"run.sh exited {code}; its message is above.")


def evaluate(data: Any, lang: str, **options: Any) -> dict[str, Any]:
    """Run `asrtune evaluate`, with options given as for `run`, and return what --json prints."""
    return evaluation.evaluate(_plain({"data": data, "lang": lang, **options}))


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    """Save each `Dataset` and replace it with its path, and format each dict as `key=value`."""
    folder = Path(options.get("workdir") or ".").resolve() / "dump/python"

    def plain(given: Any) -> Any:
        if isinstance(given, dict):
            return [f"{key}={value}" for key, value in given.items()]
        if isinstance(given, list | tuple):
            return list(map(plain, given))
        return given.save(folder) if isinstance(given, Dataset) else given

    return {name: plain(given) for name, given in options.items()}
