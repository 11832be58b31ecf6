"""`asrtune list`: show the experiments of a working folder. It changes nothing."""

import json
import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asrtune.errors import UserError
from asrtune.experiment.definition import Experiment
from asrtune.experiment.lock import is_running
from asrtune.experiment.stage_cache import cache_file
from asrtune.files import read_record, size_of
from asrtune.progress import as_table, format_size

_STATES = {"score": "scored", "decode": "decoded", "train": "trained", "evaluate": "evaluated"}


def main(arguments: Namespace) -> None:
    workdir = arguments.workdir.resolve()
    folders = sorted(
        {
            path.parent
            for name in ("log", "experiment.json")
            for path in workdir.glob(f"exp/*/{name}")
        }
    )
    found = [_about(workdir, folder) for folder in folders]
    if arguments.json:
        print(json.dumps({"experiments": found}))
    elif not found:
        print(f"{workdir} has no experiments.")
    else:
        keys = ("tag", "model", "data", "state", "result")
        rows = [[*(row[key] for key in keys), format_size(row["bytes"])] for row in found]
        print(*as_table([[*keys, "size"], *rows], left=len(keys)), sep="\n")


def _about(workdir: Path, folder: Path) -> dict[str, Any]:
    about = {"tag": folder.name, "model": "", "data": "", "state": _state(folder), "result": ""}
    try:
        if experiment := Experiment.named(workdir, folder.name):
            about |= {"model": experiment.source.label, "data": ", ".join(_corpora(experiment))}
        if (folder / "results.json").exists():
            about["result"] = _result(read_record(folder / "results.json"))
    except UserError:
        about["state"] = "damaged"
    return about | {"bytes": size_of(folder)}


def _corpora(experiment: Experiment) -> Iterator[str]:
    options = experiment.options
    if options.recipe:
        yield f"the recipe {options.recipe.name}"
    yield from (
        os.path.basename(source.location) for source in (*options.data, *options.train_data)
    )
    if options.max_train_clips:
        yield f"at most {options.max_train_clips} clips"


def _state(folder: Path) -> str:
    if is_running(folder):
        return "running"
    cache_files = {stage: folder / cache_file(stage) for stage in _STATES}
    done = {
        stage: read_record(path)["done"] for stage, path in cache_files.items() if path.exists()
    }
    if done.get("train") is False:
        steps = sorted(folder.glob("checkpoints/**/step-*"))
        return f"stopped at step {int(steps[-1].name[5:]) if steps else 0}"
    if done.get("train") and any(folder.glob("export/*/README.md")):
        return "exported"
    rest = "prepared" if (folder / "experiment.json").exists() else "not prepared"
    return next((state for stage, state in _STATES.items() if done.get(stage)), rest)


def _result(results: dict[str, Any]) -> str:
    if "models" in results:
        best = min(results["models"], key=lambda row: row["rank"])
        return f"{best['metric'].upper()} {best[best['metric']]:.1f} for {best['label']}"
    scores = next(iter(results["sets"].values()))
    metric = scores["base"]["metric"]
    rates = " to ".join(f"{scores[system][metric]:.1f}" for system in ("base", "tuned"))
    return f"{metric.upper()} {rates}, {scores['gain']['verdict']}"
