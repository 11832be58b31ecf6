"""Parsing a queue's config file, which is in Kaldi's syntax."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from asrtune.errors import UserError
from asrtune.text import read_lines

_MAX_BYTES = 100_000
_LINE = re.compile(r"command\s+(.+)|(option|default)\s+([\w-]+)\s*=\s*(\S+)\s*(.*)", re.IGNORECASE)
_ANY = "*"


@dataclass(frozen=True)
class QueueConfig:
    path: Path
    command: str  # bash source, like the values of `options`
    options: dict[tuple[str, str], str]  # by name and value
    defaults: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> "QueueConfig":
        if path.stat().st_size > _MAX_BYTES:
            raise UserError(f"{path} is over {_MAX_BYTES:,} bytes. Is it a queue's config?")
        command, options, defaults = "", {}, {}
        for number, typed in enumerate(read_lines(path, "utf-8"), 1):
            if not (line := " ".join(typed.partition("#")[0].split())):
                continue
            if not (match := _LINE.fullmatch(line)):
                raise UserError(
                    f"{path}, line {number}: write `command ...`, `option NAME=VALUE ...` or "
                    "`default NAME=VALUE`."
                )
            name = (match[3] or "").replace("-", "_").lower()
            if match[1]:
                command = match[1]
            elif match[2].lower() == "option":
                options[name, match[4]] = match[5]
            else:
                defaults[name] = match[4]
        if not command:
            raise UserError(f"{path} needs a line such as `command sbatch`.")
        return cls(path, command, options, defaults)

    def submission(self, given: Mapping[str, str]) -> str:
        """Return the submit command with its options. An exact value takes precedence over `*`."""
        words = [self.command]
        for name, value in (self.defaults | dict(given)).items():
            text = self.options.get((name, value), self.options.get((name, _ANY)))
            if text is None:
                raise UserError(
                    f"{self.path} does not declare --{name} {value}. "
                    f"Add a line `option {name}=* ...`, in which $0 is the value."
                )
            words.append(text.replace("$0", value))
        return " ".join(filter(None, words))
