"""The prepared Kaldi folders in data/, which every later stage reads."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from asrtune.corpus.audio import Wave, read_ark, to_wave
from asrtune.corpus.kaldi import read_values, write_values
from asrtune.corpus.rows import BadRow
from asrtune.errors import UserError
from asrtune.files import atomically, digest

_TABLES = ("text", "wav.scp", "utt2spk", "utt2dur", "utt2lang", "utt2digest")


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    text: str
    audio: str  # ark:offset
    speaker: str
    seconds: float
    lang: str
    audio_digest: str

    def load(self) -> Wave:
        ark, _, offset = self.audio.rpartition(":")
        try:
            return to_wave(read_ark(ark, int(offset))[1])
        except (BadRow, FileNotFoundError) as fault:
            raise UserError(f"{self.id}: {fault}. Remove dump/audio and run stage 1.") from None


def read_datadir(folder: Path) -> list[Utterance]:
    """The utterances that `text` lists, so that deleting a line there leaves its clip out."""
    text, wav, speaker, seconds, lang, digests = (read_values(folder / name) for name in _TABLES)
    try:
        return [
            Utterance(k, text[k], wav[k], speaker[k], float(seconds[k]), lang[k], digests[k])
            for k in sorted(text)
        ]
    except (KeyError, ValueError) as error:
        raise UserError(
            f"The tables in {folder} do not agree ({error}). Remove the folder and run stage 1."
        ) from None


def write_datadir(folder: Path, utterances: Sequence[Utterance]) -> None:
    by_speaker = defaultdict(list)
    for u in sorted(utterances, key=lambda u: u.id):
        by_speaker[u.speaker].append(u.id)
    rows = {
        u.id: (u.text, u.audio, u.speaker, u.seconds, u.lang, u.audio_digest) for u in utterances
    }
    with atomically(folder) as partial:
        for column, name in enumerate(_TABLES):
            write_values(partial / name, {key: row[column] for key, row in rows.items()})
        write_values(partial / "spk2utt", {name: " ".join(v) for name, v in by_speaker.items()})


def content_digest(utterances: Iterable[Utterance]) -> str:
    """Changes with what is said and written, but not with where it is stored."""
    return digest([(u.id, u.text, u.lang, u.audio_digest) for u in utterances])


def kaldi_ids(names: Sequence[str], speakers: Sequence[str | None]) -> list[tuple[str, str]]:
    """A unique utterance id and a speaker id for each row, as typed where Kaldi's rules allow.

    Kaldi wants the order of utterances to be the order of their speakers too. Where it is not,
    ids get the speaker as a prefix, closed by `-`, which sorts below all that a speaker then holds.
    """
    ids = _unique([name.replace(" ", "_") for name in names])
    owners = [
        (speaker or key).replace(" ", "_") for speaker, key in zip(speakers, ids, strict=True)
    ]
    order = [owner for _, owner in sorted(zip(ids, owners, strict=True))]
    if order != sorted(order):
        distinct = sorted(set(owners))
        safe = _unique([re.sub(r"[\x00-\x2d]", "_", owner) for owner in distinct])
        owners = list(map(dict(zip(distinct, safe, strict=True)).__getitem__, owners))
        ids = [f"{owner}-{key}" for owner, key in zip(owners, ids, strict=True)]
    return list(zip(ids, owners, strict=True))


def _unique(names: Sequence[str]) -> list[str]:
    """Number the repeats: a, a_2, a_3."""
    taken, seen, result = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        fresh = name
        if seen[name] > 1:
            while (fresh := f"{name}_{seen[name]}") in taken:
                seen[name] += 1
            taken.add(fresh)
        result.append(fresh)
    return result
