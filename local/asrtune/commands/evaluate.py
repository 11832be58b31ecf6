"""`asrtune evaluate`: score and rank existing models on a corpus."""

import json
import shlex
import subprocess
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrtune.errors import UserError
from asrtune.experiment.candidates import results_folder
from asrtune.files import read_record
from asrtune.language import standard_code
from asrtune.recipe import as_pairs, is_clone, recipe_command, recipe_root
from asrtune.scoring.ranking import in_order, ranking_summary

_STANDARD_ERROR = 2
_ALSO_FOR_TRAINING = ("data", "lang", "encoding", "audio_column", "text_column", "tier", "workdir")


class Failed(UserError):
    """The evaluation's stages failed, and have already printed their own message."""


def main(arguments: Namespace) -> None:
    options = {k: v for k, v in vars(arguments).items() if k not in ("command", "json")}
    try:
        results = evaluate(options)
    except Failed:
        raise SystemExit(1) from None
    if arguments.json:
        print(json.dumps(results))
        return
    print(f"\n{ranking_summary(results)}\n\nReport: {results['report']}")
    if best := next((row for row in in_order(results) if row["trainable"]), None):
        words = _run_sh()
        for pair in as_pairs({k: options[k] for k in _ALSO_FOR_TRAINING} | {"model": best["name"]}):
            words += f"--{pair}".split("=", 1)
        print(f"To fine-tune {best['label']}:\n{shlex.join(words)}")


def evaluate(options: Mapping[str, Any]) -> dict[str, Any]:
    """Run the stages, whose progress goes to standard error, and return their results.json."""
    given = dict(options)
    backend, recipe = given.pop("cmd_backend", None), given.pop("recipe", None)
    lang = standard_code(given["lang"])
    folder = results_folder(lang, given.get("workdir"), given.get("tag"))
    words = [backend or "", str(recipe or ""), *as_pairs(given)]
    command, environment = recipe_command(words, "local/evaluate.sh")
    if code := subprocess.call(command, env=environment, stdout=_STANDARD_ERROR):
        raise Failed(f"The evaluation exited {code}; its message is above.")
    return read_record(folder / "results.json") | {"report": str(folder / "report.html")}


def _run_sh() -> list[str]:
    if not is_clone(root := recipe_root()):
        return ["asrtune", "run"]
    return ["./run.sh" if Path.cwd() == root else str(root / "run.sh")]
