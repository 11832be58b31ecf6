"""Records a stage's inputs, to skip, resume or restart it without ever mixing two runs' output."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from asrtune.config import Section
from asrtune.errors import UserError
from asrtune.files import digest, move, read_record, set_aside, write_record


class StageCache:
    def __init__(
        self,
        folder: Path,
        stage: str,
        inputs: Mapping[str, Any],
        outputs: Iterable[str],
        settings: Section | None = None,
    ) -> None:
        """`outputs` are in `folder`, and must all be there for the stage to count as done.

        Every value of `settings` is recorded, so a default that a release changes is noticed. An
        input that an earlier release did not record counts as unchanged.
        """
        self._folder, self._stage, self._outputs = folder, stage, list(outputs)
        self._name, self._settings = cache_file(stage), settings
        self._inputs = {name: digest(value) for name, value in inputs.items()}
        self._last = self._record_in(folder)

    def is_done(self) -> bool:
        present = all((self._folder / name).exists() for name in self._outputs)
        return bool(self._last.get("done")) and not self._changes(self._last) and present

    def require(self, number: int) -> None:
        if not self.is_done():
            changes = self._changes(self._last) if self._last else ""
            state = f"ran with other {changes}" if changes else "has not finished"
            raise UserError(f"Stage {number} ({self._stage}) {state}. Run with --stage {number}.")

    def open(self, stale: Iterable[str] = ()) -> bool:
        """Record the inputs, and return whether there is work to do.

        After a change of inputs, the outputs and `stale` move to previous/N. Outputs that were once
        made from the new inputs are restored from there.
        """
        if changes := self._changes(self._last):
            names = [*self._outputs, *stale]
            places = sorted(self._folder.glob("previous/*"))
            match = next((p for p in places if not self._changes(self._record_in(p))), None)
            move_to_previous(self._folder, names, f"Changed: {changes}.", along=[self._name])
            if match:
                move(match, [n for n in [*names, self._name] if (match / n).exists()], self._folder)
                print(f"  These inputs have been run before. Their output is back from {match}")
                self._last = self._record_in(self._folder)
        self._write(is_done := self.is_done())
        return not is_done

    def close(self) -> None:
        if changes := self._changes(self._record_in(self._folder)):
            raise UserError(f"The {changes} changed while {self._stage} ran. Run again.")
        self._write(done=True)

    def _write(self, done: bool) -> None:
        settings = self._settings and self._settings.model_dump(mode="json")
        self._last = {"inputs": self._inputs, "settings": settings, "done": done}
        write_record(self._folder / self._name, self._last)

    def _record_in(self, folder: Path) -> dict[str, Any]:
        return read_record(folder / self._name) if (folder / self._name).exists() else {}

    def _changes(self, record: Mapping[str, Any]) -> str:
        if not record:
            return "inputs"
        old, keys = dict(record["inputs"]), self._changed_settings(record.get("settings"))
        if record.get("settings"):  # format 1 has only a digest of the non-default settings
            old = {name: value for name, value in old.items() if not name.endswith("settings")}
        names = [name for name, value in self._inputs.items() if old.get(name, value) != value]
        return " and ".join(names + [f"settings ({', '.join(keys)})"] * bool(keys))

    def _changed_settings(self, old: Mapping[str, Any] | None) -> list[str]:
        """Return the settings that changed. One that the record lacks counts as its default."""
        if not (old and self._settings):
            return []
        with suppress(ValidationError):
            old = self._settings.model_validate(old).model_dump(mode="json")
        now = self._settings.model_dump(mode="json")
        return [key for key, value in now.items() if old.get(key, value) != value]


def cache_file(stage: str) -> str:
    return f".{stage}.json"


def move_to_previous(
    folder: Path, names: Iterable[str], reason: str, along: Iterable[str] = ()
) -> None:
    """Move those of `names` that exist to previous/N. If there are any, move `along` too."""
    if present := [name for name in dict.fromkeys(names) if (folder / name).exists()]:
        present += [name for name in along if (folder / name).exists()]
        print(f"  {reason} The earlier output is now in {set_aside(folder, present)}")
