"""Builds the command that repeats an experiment, in a form that can be published."""

import json
import os
import shlex
from collections.abc import Iterator
from typing import Any

from asrtune.config import MACHINE_KEYS
from asrtune.experiment.definition import Experiment
from asrtune.language import is_code

_CORPORA = ("data", "train_data", "valid_data", "test_data")
_READING = {
    "encoding", "audio_column", "text_column", "text_ctc_column",
    "split_seed", "max_train_clips", "max_eval_clips", "normaliser",
}  # fmt: skip


def public_command(experiment: Experiment) -> str:
    """Return the command, with config files expanded to --set, and placeholders for paths."""
    options = experiment.options
    given = [("recipe", "RECIPE")] if options.recipe else []
    for name in _CORPORA:
        for source in getattr(options, name):
            given.append(
                (name, f"{source.lang}={_public(source.location, name.upper())}".lstrip("="))
            )
    given += [("lang", experiment.lang), ("model", _public(experiment.source.name, "MODEL"))]
    given += [("method", experiment.method)]
    given += options.model_dump(include=_READING, exclude_defaults=True).items()
    given += [("tier", "TIER")] * len(options.tier)  # a tier may be named after a speaker
    train = experiment.train.model_dump(mode="json", exclude=MACHINE_KEYS, exclude_defaults=True)
    settings = _public(train | experiment.decode.search)
    if settings.get("lora") == {}:  # --method already implies it
        del settings["lora"]
    given += (("set", f"{k}={json.dumps(v, ensure_ascii=False)}") for k, v in settings.items())
    return " \\\n  ".join(
        _lines(["asrtune run", *(f"--{k} {shlex.quote(str(v))}" for k, v in given)])
    )


def _public(value: Any, placeholder: str = "PATH") -> Any:
    if isinstance(value, dict):
        return {
            key: _numbered(item) if key == "weights" and item else _public(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return list(map(_public, value))
    return placeholder if isinstance(value, str) and os.path.isabs(value) else value


def _numbered(weights: dict[str, float]) -> dict[str, float]:
    """Replace the keys that are corpus file names by CORPUSn, and keep language codes."""
    pairs = enumerate(weights.items(), 1)
    return {key if len(key) <= 3 and is_code(key) else f"CORPUS{n}": w for n, (key, w) in pairs}


def _lines(words: list[str]) -> Iterator[str]:
    return (" ".join(words[n : n + 4]) for n in range(0, len(words), 4))
