"""Read and write the prepared Kaldi folders in data/, which every later stage uses."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from asrtune.corpus.ark import read_ark
from asrtune.corpus.audio import Wave, to_wave
from asrtune.corpus.kaldi import read_entries, read_optional, read_values, write_values
from asrtune.corpus.rows import BadRow
from asrtune.errors import UserError
from asrtune.files import atomically, digest, file_digest

NOT_AVAILABLE = "<na>"  # ESPnet's mark for a text that a clip lacks
Lines = tuple[str, Mapping[str, str]]  # an utterance's id, and its value in each table
_COLUMNS: dict[str, Callable[[str], Any]] = {
    "wav.scp": str, "utt2spk": sys.intern, "utt2dur": float, "utt2lang": sys.intern,
    "utt2digest": str,
}  # fmt: skip
_OPTIONAL = ("text.ctc", "text.prev", "utt2source", "utt2pause", "utt2numbers", "utt2corpus")


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    text: str
    audio: str  # ark:offset
    speaker: str
    seconds: float
    lang: str
    audio_digest: str
    text_ctc: str = ""

    def load(self) -> Wave:
        ark, _, offset = self.audio.rpartition(":")
        try:
            return to_wave(read_ark(ark, int(offset))[1])
        except (BadRow, FileNotFoundError) as fault:
            raise UserError(f"{self.id}: {fault}. Remove dump/audio and run stage 1.") from None


def read_datadir(folder: Path) -> list[Utterance]:
    """Return the utterances that `text` lists, so that deleting a line there drops its clip."""
    text = read_values(folder / "text")
    ids = sorted(text)
    try:
        columns = [_column(folder / name, ids, convert) for name, convert in _COLUMNS.items()]
    except (KeyError, ValueError) as error:
        raise UserError(
            f"The tables in {folder} do not agree ({error}). Remove the folder and run stage 1."
        ) from None
    ctc = {key: v for key, v in read_optional(folder / "text.ctc").items() if v != NOT_AVAILABLE}
    columns.append([ctc.get(key, "") for key in ids])
    return [Utterance(key, text[key], *rest) for key, *rest in zip(ids, *columns, strict=True)]


def _column(path: Path, ids: list[str], convert: Callable[[str], Any]) -> list[Any]:
    values = {key: convert(value) for key, value, _ in read_entries(path)}
    return [values[key] for key in ids]


def write_datadir(folder: Path, utterances: Iterable[Lines]) -> None:
    """Write a Kaldi folder from `utterances` sorted by id. Omit any table that none of them has."""
    by_speaker, files = defaultdict(list), dict[str, TextIO]()
    with atomically(folder) as partial, ExitStack() as stack:
        partial.mkdir()
        for key, values in utterances:
            by_speaker[values["utt2spk"]].append(key)
            for name, value in values.items():
                if name not in files:
                    files[name] = stack.enter_context(open(partial / name, "w", encoding="utf-8"))
                files[name].write(f"{key} {value}\n" if value else f"{key}\n")
        write_values(partial / "spk2utt", {name: " ".join(v) for name, v in by_speaker.items()})


def fixed_sample(utterances: Sequence[Utterance], size: int) -> list[Utterance]:
    """Return a sample that depends only on the ids, so that experiments can be compared."""
    return sorted(utterances, key=lambda u: digest(u.id))[:size]


def content_digest(folder: Path) -> str:
    """Return a digest of a set's audio and texts that ignores where the audio is stored."""
    optional = [name for name in _OPTIONAL if (folder / name).exists()]
    names = ["text", "utt2lang", "utt2digest", *optional]
    return digest([file_digest(folder / name) for name in names])
