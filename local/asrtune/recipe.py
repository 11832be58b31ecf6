"""Where run.sh is, and how Python starts it."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path


def recipe_root() -> Path:
    """The folder with run.sh, conf/ and egs/: the clone, or the copy that a wheel carries."""
    package = Path(__file__).parent
    return package / "share" if (package / "share").exists() else package.parents[1]


def is_clone(root: Path) -> bool:
    return (root / "local/asrtune").exists()


def recipe_command(options: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The command, and the variables that make it use this Python's environment."""
    script = recipe_root() / "run.sh"
    return ["bash", str(script), *options], os.environ | {"VIRTUAL_ENV": sys.prefix}
