"""`asrtune transcribe`: write text or subtitles for audio and video files."""

import io
import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from asrtune.bars import Bar
from asrtune.corpus.media import stated_seconds
from asrtune.corpus.sounds import audio_files
from asrtune.decoding.loading import load
from asrtune.decoding.writers import Transcription
from asrtune.errors import UserError
from asrtune.experiment.definition import Experiment
from asrtune.files import write_text
from asrtune.progress import some_of

_FORMATS: dict[str, Callable[[Transcription], str]] = {  # by suffix
    "txt": Transcription.as_text,
    "srt": Transcription.as_srt,
    "vtt": Transcription.as_vtt,
    "json": Transcription.as_json,
}

Targets = dict[str, Path]  # the output files of one recording, by format


def main(arguments: Namespace) -> None:
    formats, (files, empty) = _formats(arguments.format), _files(arguments.inputs)
    many = len(files) > 1 or any(path.is_dir() for path in arguments.inputs)
    if not arguments.out and (len(formats) > 1 or (many and formats[0] in ("srt", "vtt"))):
        raise UserError("That makes several files. Name a folder for them with --out.")
    targets = _targets(files, formats, arguments.out, arguments.existing) if arguments.out else {}
    due = list(targets) if arguments.out else files
    failed = _transcribe(due, arguments, formats, targets, many) if due else 0
    if arguments.out:
        skipped = f", {len(files) - len(due)} skipped" if len(due) < len(files) else ""
        _print_status(f"{len(due) - failed} transcribed into {arguments.out}{skipped}.")
    if failed and len(due) > 1:
        _print_status(f"{failed} of {len(due)} files failed.")
    if failed or empty:
        sys.exit(1)


def _transcribe(
    files: list[Path],
    arguments: Namespace,
    formats: list[str],
    targets: dict[Path, Targets],
    many: bool,
) -> int:
    """Transcribe the files, write or print the results, and return how many failed."""
    keys = ("beam_size", "window", "precision", "device")
    options = {key: getattr(arguments, key) for key in keys}
    pipeline, failed = load(_model(arguments.model), arguments.lang, **options), 0
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    total = round(sum(map(stated_seconds, files)))
    with closing(Bar("seconds of audio", 0, total, sys.stderr)) as bar:
        results = pipeline.transcribe(files, formats != ["txt"], bar.advance)
        for file, result in zip(files, results, strict=True):
            for remark in result.notes:
                _print_status(f"{file}: {remark}")
            if result.error:
                _print_status(f"error: {file}: {result.error}")
                failed += 1
            elif targets:
                for name, path in targets[file].items():
                    write_text(path, _FORMATS[name](result))
            else:
                label = f"{file}\t" if many and formats == ["txt"] else ""
                tqdm.write(label + _FORMATS[formats[0]](result), end="")
                sys.stdout.flush()
    return failed


def _model(typed: str | None) -> str | Path:
    if typed:
        return typed
    if not (experiment := Experiment.last_prepared(Path.cwd())):
        raise UserError("No experiment is prepared in this folder. Name a model with --model.")
    _print_status(f"Model: {experiment.tag}")
    return experiment.folder


def _formats(typed: str | None) -> list[str]:
    names = [name.lstrip(".") for name in (typed or "").replace(",", " ").split()] or ["text"]
    formats = list(dict.fromkeys("txt" if name == "text" else name for name in names))
    if unknown := [name for name in formats if name not in _FORMATS]:
        raise UserError(f"There is no format {unknown[0]}. There are: text, srt, vtt, json.")
    return formats


def _files(inputs: Sequence[Path]) -> tuple[list[Path], bool]:
    """Return the files to transcribe, without duplicates, and whether some folder had none."""
    found = {path: audio_files(path) if path.is_dir() else [path] for path in inputs}
    for folder in (path for path, files in found.items() if not files):
        _print_status(f"error: {folder} holds no audio or video file.")
    return list(dict.fromkeys(f for files in found.values() for f in files)), not all(
        found.values()
    )


def _targets(
    files: Sequence[Path], formats: Sequence[str], out: Path, existing: str | None
) -> dict[Path, Targets]:
    """Map files to outputs that mirror their folders in `out`. Clashing stems keep the suffix."""
    if out.suffix.lower().lstrip(".") in _FORMATS and not out.is_dir():
        raise UserError(f"--out names a folder. For one file, leave it out and write > {out}")
    out.mkdir(parents=True, exist_ok=True)
    whole = {file: Path(os.path.abspath(file)) for file in files}
    top = os.path.commonpath([path.parent for path in whole.values()] or [out])
    stems = Counter(str(path.with_suffix("")).casefold() for path in set(whole.values()))
    targets = {}
    for file, path in whole.items():
        stem = path.with_suffix("") if stems[str(path.with_suffix("")).casefold()] == 1 else path
        targets[file] = {name: out / f"{stem.relative_to(top)}.{name}" for name in formats}
    paths = [path for some in targets.values() for path in some.values()]
    if clashes := [str(path) for path, count in Counter(paths).items() if count > 1]:
        raise UserError(f"Two files would both be written to {clashes[0]}. Name only one of them.")
    if not existing and (present := [str(path) for path in paths if path.exists()]):
        raise UserError(
            f"These exist already: {some_of(present, 3)}. "
            "Add --existing skip to keep them, or --existing replace."
        )
    if existing == "skip":
        targets = {
            file: {name: path for name, path in some.items() if not path.exists()}
            for file, some in targets.items()
        }
    return {file: some for file, some in targets.items() if some}


def _print_status(message: str) -> None:
    tqdm.write(message, sys.stderr)
