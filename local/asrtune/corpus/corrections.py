"""Store the user's edits to data/SET/text separately, so they survive when a set is rebuilt."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from asrtune.files import digest, read_record, write_record


class Correction(NamedTuple):
    id: str
    audio: str  # the digest of the clip's samples, which identifies it even if its id changes
    was: str | None  # the corpus's text at the time, or None where that is not known yet
    now: str | None  # the edited text, or None to leave the clip out


class Corrections:
    def __init__(self, path: Path) -> None:
        self._path = path
        stored = read_record(path)["corrections"] if path.exists() else []
        self._all = {(c.audio, c.id): c for c in (Correction(**fields) for fields in stored)}
        self._saved = self.digest

    @property
    def digest(self) -> str:
        return digest([self._all[key] for key in sorted(self._all)])

    def add(self, correction: Correction) -> None:
        """Replace the clip's correction, or remove it if the edit restores the corpus's text."""
        self._all.pop((correction.audio, correction.id), None)
        if correction.was is None or correction.now != correction.was:
            self._all[correction.audio, correction.id] = correction

    def save(self) -> None:
        if self.digest != self._saved:
            write_record(self._path, {"corrections": [c._asdict() for c in self._all.values()]})
            self._saved = self.digest

    def apply(
        self, source: Mapping[str, str], digests: Mapping[str, str], is_corpus: bool = True
    ) -> tuple[dict[str, str], list[str]]:
        """Return a set's corrected texts, and a line for each conflict, in which the edit wins.

        `is_corpus` says that `source` is known to hold the corpus's own texts.
        """
        wanted, holders = {audio for audio, _ in self._all}, defaultdict(list)
        for key in source:
            if digests[key] in wanted:
                holders[digests[key]].append(key)
        texts, conflicts = dict(source), []
        for old in list(self._all.values()):
            alike = holders.get(old.audio, [])
            keys = [old.id] if old.id in alike else [k for k in alike if source[k] == old.was]
            if not keys and old.now is not None and (alike or source.get(old.id, 0) == old.was):
                conflicts.append(
                    f"{old.id} is another clip now, so its edit is not used: {old.now!r}"
                )
            for key in keys:
                if is_corpus and (old.was is None or key != old.id):
                    self._all.pop((old.audio, old.id), None)
                    self.add(Correction(key, old.audio, source[key], old.now))
                if old.was is not None and source[key] not in (old.was, old.now):
                    edit = "leaves it out" if old.now is None else f"has {old.now!r}"
                    conflicts.append(f"{key}: the corpus now has {source[key]!r}; your edit {edit}")
                if old.now is None:
                    texts.pop(key, None)
                else:
                    texts[key] = old.now
        return texts, conflicts
