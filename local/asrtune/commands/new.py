"""`asrtune new`: create a minimal recipe folder from egs/TEMPLATE."""

import json
import os
import shlex
import shutil
import sys
from argparse import Namespace
from pathlib import Path

from asrtune.corpus.source import Source
from asrtune.errors import UserError
from asrtune.experiment.definition import Options
from asrtune.jobs.schedulers import SCHEDULERS
from asrtune.language import standard_code
from asrtune.layering import anchored_model
from asrtune.recipe import recipe_root


def main(arguments: Namespace) -> None:
    folder, root = Path(os.path.abspath(arguments.folder)), recipe_root()
    model = arguments.model or Options.model_fields["model"].default
    defaults = {"lang": standard_code(arguments.lang), "model": anchored_model(model, Path.cwd())}
    if arguments.data:
        defaults["data"] = _corpus(arguments.data, folder)
    template = root / "egs/TEMPLATE"
    sources = {p.relative_to(template): p for p in sorted(template.rglob("*")) if p.is_file()}
    sources |= {Path("conf", s.config): root / "conf" / s.config for s in SCHEDULERS.values()}
    if taken := [folder / name for name in sources if os.path.lexists(folder / name)]:
        raise UserError(f"{taken[0]} exists already. Name another folder.")

    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
    for script in ("run.sh", "local/data.sh"):
        (folder / script).chmod(0o755)
    _append(folder / "conf/recipe.yaml", [f"{k}: {_quoted(v)}" for k, v in defaults.items()])
    _append(
        folder / "path.sh", [f"PATH=$PATH:{shlex.quote(str(Path(sys.argv[0]).absolute().parent))}"]
    )
    how = "./run.sh" if arguments.data else "./run.sh --data YOUR_CORPUS"
    print(f"Wrote a recipe. Next:\n\n  cd {shlex.quote(str(arguments.folder))} && {how}")


def _corpus(typed: str, recipe: Path) -> str:
    """Return the --data value to store. A path in the recipe stays relative, to move with it."""
    source = Source.parse(typed, Path.cwd())
    path = Path(source.location)
    if path.is_absolute() and not path.exists():
        raise UserError(f"--data {typed} does not exist.")
    location = str(path.relative_to(recipe)) if path.is_relative_to(recipe) else source.location
    return f"{source.lang}={location}" if source.lang else location


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)  # a JSON string is valid YAML too


def _append(path: Path, lines: list[str]) -> None:
    with open(path, "a", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
