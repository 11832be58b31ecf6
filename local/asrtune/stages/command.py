"""The command that repeats an experiment, in a form that can be published."""

import json
import os
import shlex
from collections.abc import Iterator
from typing import Any

from asrtune.config import MACHINE_KEYS
from asrtune.stages.experiment import Experiment

_CORPORA = ("data", "train_data", "valid_data", "test_data")
_READING = {
    "encoding", "audio_column", "text_column", "text_ctc_column",
    "split_seed", "max_train_clips", "max_eval_clips", "normaliser",
}  # fmt: skip


def public_command(experiment: Experiment) -> str:
    """What config files said is spelt out, and paths keep only their last part."""
    options = experiment.options
    given = [("recipe", options.recipe.name)] if options.recipe else []
    for name in _CORPORA:
        for source in getattr(options, name):
            given.append((name, f"{source.lang}={_public(source.location)}".lstrip("=")))
    given += [("lang", experiment.lang), ("model", experiment.source.public["name"])]
    given += [("method", experiment.method)]
    given += options.model_dump(include=_READING, exclude_defaults=True).items()
    given += (("tier", pattern) for pattern in options.tier)
    train = experiment.train.model_dump(mode="json", exclude=MACHINE_KEYS, exclude_defaults=True)
    settings = _public(train | experiment.decode.search)
    if settings.get("lora") == {}:  # which --method says
        del settings["lora"]
    given += (("set", f"{k}={json.dumps(v, ensure_ascii=False)}") for k, v in settings.items())
    return " \\\n  ".join(
        _lines(["asrtune run", *(f"--{k} {shlex.quote(str(v))}" for k, v in given)])
    )


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _public(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_public, value))
    return os.path.basename(value) if isinstance(value, str) and os.path.isabs(value) else value


def _lines(words: list[str]) -> Iterator[str]:
    return (" ".join(words[n : n + 4]) for n in range(0, len(words), 4))
