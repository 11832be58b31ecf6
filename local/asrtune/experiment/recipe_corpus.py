"""Runs a recipe's local/data.sh, which writes a corpus into dump/.

The script runs again, into a new folder, when any of these has changed: the script, the other
files in local/, or an environment variable, file or folder that they mention.
"""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from asrtune.contents import content_digests, signature
from asrtune.errors import UserError
from asrtune.experiment.definition import Experiment, Options
from asrtune.files import digest, locked, read_record, remove, write_record

_STAMP = ".fetch.json"
_OF_THE_SHELL = re.compile(
    r"(PATH|HOME|USER|PWD|OLDPWD|SHELL|TERM|LANG|TMPDIR|PYTHONPATH|LD_LIBRARY_PATH|VIRTUAL_ENV)$"
    r"|(LC|BASH|ASRTUNE|SLURM|CUDA|OMP|HF)_"
)
_OF_A_RUN = {"data", "dump", "exp", "conf", "local"}  # folders of a recipe that are no input
_MAX_ENTRIES = 20_000  # the most entries to examine in a folder, shallowest first


def folder_name(options: Options, workdir: Path) -> str:
    """Return the value for `options.fetched`, which changes only when its corpus is out of date."""
    inputs = _inputs(options)
    return options.fetched if _matches(_folder(workdir, options), inputs) else digest(inputs)


def corpus_folder(experiment: Experiment) -> Path:
    return _folder(experiment.workdir, experiment.options)


def is_fetched(experiment: Experiment) -> bool:
    return _matches(corpus_folder(experiment), _inputs(experiment.options))


def fetch(experiment: Experiment) -> None:
    """Run the recipe's script, unless its corpus is there and up to date."""
    folder, recipe = corpus_folder(experiment), experiment.options.recipe
    with locked(experiment.dump / ".corpus.lock"):
        if is_fetched(experiment):  # another experiment may just have made it
            return
        remove(folder)
        folder.mkdir()
        command = ["bash", "local/data.sh", str(folder), experiment.lang]
        # To standard error, since a caller may be reading the other stream.
        if code := subprocess.call(command, cwd=recipe, stdout=2):
            raise UserError(f"{recipe}/local/data.sh exited {code}.")
        write_record(folder / _STAMP, _inputs(experiment.options))


def _folder(workdir: Path, options: Options) -> Path:
    return workdir / "dump" / f"corpus-{options.fetched}".rstrip("-")


def _matches(folder: Path, inputs: dict[str, str]) -> bool:
    """Return whether `inputs` made the corpus. A variable now unset counts as unchanged."""
    stamp = read_record(folder / _STAMP) if (folder / _STAMP).exists() else {}
    return inputs.items() <= ({"files": inputs["files"]} | stamp).items()  # format 1 lacks "files"


def _inputs(options: Options) -> dict[str, str]:
    """Return the script's inputs, as digests only, since a variable may hold a secret."""
    recipe = Path(options.recipe or "")
    scripts = sorted(filter(Path.is_file, (recipe / "local").glob("*[!~]")))
    code = " ".join(
        re.sub(r"(?m)(^|\s)#.*", "", f.read_text(errors="replace"))
        for f in scripts
        if f.suffix in (".sh", ".py", ".pl")
    )
    words = sorted(set(re.findall(r"[\w./-]+", code)))
    paths = [word for word in words if word.removeprefix("./").partition("/")[0] not in _OF_A_RUN]
    inputs = {
        "script": digest((recipe / "local/data.sh").read_bytes()),
        "lang": options.lang or "",
        "files": digest(
            [content_digests(scripts), *filter(None, (_state(p, recipe) for p in paths))]
        ),
    }
    for name in set(re.findall(r"\b[A-Z][A-Z0-9_]+\b", code)) & os.environ.keys():
        if (value := os.environ[name]) and not _OF_THE_SHELL.match(name):
            inputs[f"${name}"] = digest([value, _state(value, recipe)])
    return inputs


def _state(word: str, recipe: Path) -> Sequence[object]:
    """Fingerprint the files under `word`, if it is a path: by content if they are the recipe's."""
    path = Path(os.path.abspath(recipe / word))
    is_general = len(path.parts) < 3 or path.parts[1] in ("dev", "proc", "sys", "usr", "bin", "var")
    if not os.path.exists(path) or recipe.is_relative_to(path):
        return []
    if path.is_relative_to(recipe):
        files = sorted(islice(_files(path), _MAX_ENTRIES))
        return [[str(file.relative_to(recipe)) for file in files], content_digests(files)]
    return (
        []
        if is_general
        else sorted(f"{f} {signature(f)}" for f in islice(_files(path), _MAX_ENTRIES))
    )


def _files(top: Path) -> Iterator[Path]:
    """Walk `top` breadth first, so that a corpus's tables come before its millions of clips."""
    waiting = [top]
    for path in waiting:
        yield path
        if os.path.isdir(path) and os.access(path, os.R_OK) and len(waiting) < _MAX_ENTRIES:
            with os.scandir(path) as entries:
                names = (entry.name for entry in islice(entries, _MAX_ENTRIES))
                waiting += (path / name for name in sorted(names) if not name.startswith("."))
