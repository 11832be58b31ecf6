"""How Python starts run.sh."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from asrtune.errors import UserError


def recipe_root() -> Path:
    """The folder with run.sh and conf/."""
    root = Path(__file__).parents[2]
    if not (root / "run.sh").exists():
        raise UserError("Running the recipe needs a clone, installed with `pip install -e .`")
    return root


def recipe_command(options: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The command, and the variables that make it use this Python's environment."""
    script = recipe_root() / "run.sh"
    return ["bash", str(script), *options], os.environ | {"VIRTUAL_ENV": sys.prefix}
