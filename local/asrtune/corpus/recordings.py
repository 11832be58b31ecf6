"""Decode any kind of recording, by first copying it to a temporary file if it is not a file."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Generator
from contextlib import suppress
from functools import cached_property
from typing import IO, TYPE_CHECKING

import soundfile

from asrtune.corpus.ark import read_ark
from asrtune.corpus.audio import Pcm
from asrtune.corpus.rows import BadRow, Recording

if TYPE_CHECKING:
    from asrtune.corpus.arrow import Cursor


class AudioReader:
    """Reads PCM from a file, ark, command or Parquet cell. It is fastest in sorted order."""

    def blocks(self, recording: Recording, notes: list[str]) -> Generator[Pcm]:
        from asrtune.corpus.media import decode

        if recording.kind == "file":
            yield from decode(recording.path, recording.channel, recording.lang, notes)
            return
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            self._copy(recording, file)
            yield from decode(file.name, recording.channel, recording.lang, notes)

    def _copy(self, recording: Recording, file: IO[bytes]) -> None:
        if recording.kind == "command":
            _run(recording.detail, recording.path, file)
        elif recording.kind == "ark":
            rate, samples = read_ark(recording.path, recording.offset)
            soundfile.write(file, samples, rate, format="wav")
        else:
            file.write(self._cursor.audio(recording.path, recording.detail, recording.offset))

    @cached_property
    def _cursor(self) -> "Cursor":
        from asrtune.corpus.arrow import Cursor  # pyarrow is slow to import

        return Cursor()


def files_of(recording: Recording) -> list[str]:
    """Return the files that a recording is read from. For a command, return those it names."""
    if recording.kind != "command":
        return [recording.path]
    paths = (os.path.join(recording.path, word) for word in command_words(recording.detail))
    return list(filter(os.path.isfile, paths))


def command_words(command: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(command)
    return command.split()


def _run(command: str, folder: str, output: IO[bytes]) -> None:
    bash = ["bash", "-o", "pipefail", "-c", command]
    result = subprocess.run(bash, cwd=folder, stdout=output, stderr=subprocess.PIPE, check=False)
    if result.returncode:
        stderr = result.stderr.decode(errors="replace")[-300:].strip()
        raise BadRow(f"wav.scp command failed: `{command}` exited {result.returncode}: {stderr}")
