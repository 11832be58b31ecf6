"""`asrtune doctor`: report what is installed and what is missing. It uses no network."""

import json
import os
import platform
import shutil
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from asrtune import __version__
from asrtune.environment import broken_because
from asrtune.export.ggml import PROGRAM
from asrtune.jobs.resources import core_count, visible_gpus, why_no_gpu
from asrtune.jobs.schedulers import SCHEDULERS
from asrtune.progress import some_of
from asrtune.recipe import recipe_root

_LIBRARIES = ("torch", "transformers", "peft", "accelerate", "ctranslate2", "faster-whisper", "av")
_BACKEND = '. "$1" >/dev/null && echo "$cmd_backend"'


class Finding(NamedTuple):
    subject: str
    detail: str
    state: Literal["", "missing", "FAULT"] = ""  # "missing" is for optional things


def main(arguments: Namespace) -> None:
    faults = 0
    for look in (_software, _devices, _queue, _storage):
        for subject, detail, state in look():
            print(f"{state:8}{subject:16}{detail}", flush=True)
            faults += state == "FAULT"
        print()
    if faults:
        sys.exit("Mend what is marked FAULT. docs/install.md may help.")
    print("Ready to run.")


def _software() -> Iterator[Finding]:
    yield Finding("asrtune", f"{__version__}, with its recipe in {recipe_root()}")
    yield Finding("Python", f"{platform.python_version()}, in {sys.prefix}")
    for name in (*_LIBRARIES, "espnet"):
        try:
            yield Finding(name, version(name))
        except PackageNotFoundError:
            if name in _LIBRARIES:
                yield Finding(name, "is not installed. Install asrtune again.", "FAULT")
            else:
                yield Finding(name, "only OWSM needs it: the extra `owsm`", "missing")
    if cause := broken_because():
        yield Finding("imports", cause, "FAULT")
    yield _program("bash", "runs the recipe", "FAULT")
    yield _program(PROGRAM, "only the check of --export ggml needs it: whisper.cpp", "missing")


def _devices() -> Iterator[Finding]:
    memory = psutil.virtual_memory().total / 1e9
    yield Finding("CPU", f"{core_count()} cores, {platform.machine()}, {memory:.0f} GB")
    if not visible_gpus():
        yield Finding("GPU", f"{why_no_gpu()}, so this machine trains on its CPU", "missing")
    elif lines := _output([sys.executable, "-P", "-m", "asrtune.decoding.gpu"]).splitlines():
        for subject, about, fault in map(json.loads, lines):
            yield Finding(subject, fault, "FAULT") if fault else Finding(subject, about)
    else:
        yield Finding("GPU", "torch crashed on it. See: python3 -m asrtune.decoding.gpu", "FAULT")


def _queue() -> Iterator[Finding]:
    script = next(p for p in (Path("cmd.sh").absolute(), recipe_root() / "cmd.sh") if p.exists())
    if not (backend := _output(["bash", "-c", _BACKEND, "bash", str(script)]).strip()):
        yield Finding("queue", f"{script} fails, or names no backend", "FAULT")
        return
    yield Finding("queue", f"{backend}, as {script} says")
    for name, scheduler in SCHEDULERS.items():
        found = _program(scheduler.query.split()[0], f"the backend {name} needs it", "FAULT")
        if name == backend or not found.state:
            yield found._replace(subject=name)


def _storage() -> Iterator[Finding]:
    from huggingface_hub import constants

    free = shutil.disk_usage(".").free / 1e9
    yield Finding("disk", f"{free:.0f} GB free in {Path.cwd()}")
    cache = Path(constants.HF_HUB_CACHE)
    weights = (f for kind in ("safetensors", "bin", "pth") for f in cache.rglob(f"*.{kind}"))
    folders = sorted({file.relative_to(cache).parts[0] for file in weights})
    names = [name.removeprefix("models--").replace("--", "/") for name in folders]
    yield Finding("models", f"{some_of(names, 10) or 'none yet'}, in {cache}")
    if constants.HF_HUB_OFFLINE:
        yield Finding("hub", "HF_HUB_OFFLINE is set, so no other can be fetched")


def _program(name: str, use: str, state: Literal["missing", "FAULT"]) -> Finding:
    path = shutil.which(name)
    return Finding(name, path) if path else Finding(name, f"{name} is not on PATH; {use}", state)


def _output(command: list[str]) -> str:
    if not shutil.which(command[0]):
        return ""
    variables = os.environ | {"ASRTUNE_ROOT": str(recipe_root())}
    return subprocess.run(
        command, env=variables, capture_output=True, text=True, check=False
    ).stdout
