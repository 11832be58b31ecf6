"""What a stage was last run on, so that it is skipped, resumed or begun afresh, and never mixed."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from asrtune.errors import UserError
from asrtune.files import digest, read_record, set_aside, write_record


class Ledger:
    def __init__(
        self, folder: Path, stage: str, inputs: Mapping[str, Any], outputs: Iterable[str]
    ) -> None:
        """`outputs` are in `folder`, and must all be there for the stage to count as done."""
        self._folder, self._stage, self._outputs = folder, stage, list(outputs)
        self._path = folder / f".{stage}.json"
        self._inputs = {name: digest(value) for name, value in inputs.items()}
        self._last: dict[str, Any] = (
            read_record(self._path) if self._path.exists() else {"inputs": {}, "done": False}
        )

    def is_done(self) -> bool:
        present = all((self._folder / name).exists() for name in self._outputs)
        return self._last["done"] and not self._changes() and present

    def require(self, number: int) -> None:
        if not self.is_done():
            changes = self._changes() if self._last["inputs"] else ""
            state = f"ran with other {changes}" if changes else "has not finished"
            raise UserError(f"Stage {number} ({self._stage}) {state}. Run with --stage {number}.")

    def open(self, stale: Iterable[str] = ()) -> None:
        """Start work. After a change of inputs, move the outputs and `stale` out of its way."""
        if changes := self._changes():
            make_way(self._folder, [*self._outputs, *stale], f"Changed: {changes}.")
        write_record(self._path, {"inputs": self._inputs, "done": False})

    def close(self) -> None:
        if self._changes():
            raise UserError(f"The {self._changes()} changed while {self._stage} ran. Run again.")
        write_record(self._path, {"inputs": self._inputs, "done": True})

    def _changes(self) -> str:
        old = self._last["inputs"]
        return " and ".join(name for name, value in self._inputs.items() if old.get(name) != value)


def make_way(folder: Path, names: Iterable[str], reason: str) -> None:
    if present := [name for name in dict.fromkeys(names) if (folder / name).exists()]:
        print(f"  {reason} The earlier output is now in {set_aside(folder, present)}")
