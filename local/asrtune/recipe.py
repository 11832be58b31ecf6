"""Locating run.sh, and building the command that starts it from Python."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def recipe_root() -> Path:
    """Return the folder with run.sh, conf/ and egs/: the git clone, or the copy in the wheel."""
    package = Path(__file__).parent
    return package / "share" if (package / "share").exists() else package.parents[1]


def is_clone(root: Path) -> bool:
    return (root / "local/asrtune").exists()


def recipe_command(
    words: Sequence[str], script: str = "run.sh"
) -> tuple[list[str], dict[str, str]]:
    """Return the command for a script, and the variables that make it use this Python."""
    return ["bash", str(recipe_root() / script), *words], os.environ | {"VIRTUAL_ENV": sys.prefix}


def as_pairs(options: Mapping[str, Any]) -> list[str]:
    """Return `name=value` for each option that is not None. A list repeats its option."""
    return [
        f"{name}={value}"
        for name, given in options.items()
        for value in (given if isinstance(given, list | tuple) else [given])
        if value is not None
    ]
