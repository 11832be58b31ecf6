"""Parsing Kaldi's command line for an array of jobs."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from asrtune.errors import UserError

USAGE = """python3 -m asrtune.jobs [options] [JOB=1:N] LOG COMMAND...
Run COMMAND through bash for each JOB, which is replaced in LOG and COMMAND.
  --backend NAME      local (default), slurm, sge or pbs
  --config FILE       the queue's options, in Kaldi's syntax
  --gpu N             GPUs for each job
  --num-threads N     for each job
  --threads-per-gpu N for each of a job's GPUs, or for a job with none; --num-threads overrides it
  --mem-per-thread 4G becomes --mem as the scheduler counts it; --mem overrides it
  --max-jobs-run N    jobs at a time
  --done-wait SECONDS how long a job that has left the queue may take to show its end; default 60
  --NAME VALUE        any option that the config declares, such as --mem 4G
  -X VALUE            goes to the scheduler as it is"""
_RANGE = re.compile(r"([A-Za-z_]\w*)=(\d+)(?::(\d+))?")
_VALUES_TAKEN = {"-V": 0, "-pe": 2}  # any other switch takes one
_MAX_JOBS = 100_000


@dataclass(frozen=True)
class Job:
    log: Path
    command: str  # bash source


@dataclass(frozen=True)
class Request:
    jobs: list[Job]
    options: dict[str, str]  # by name, with each - replaced by _
    switches: list[str]  # passed to the scheduler unchanged

    def number(self, name: str, default: int = 0) -> int:
        value = self.options.get(name, str(default))
        if not re.fullmatch(r"[0-9]{1,9}", value):
            raise UserError(f"--{name.replace('_', '-')} needs a whole number, not {value!r}.")
        return int(value)

    def size(self, name: str, times: int) -> str:
        """Return the memory size in option `name`, such as 4G, multiplied by `times`."""
        if not (found := re.fullmatch(r"([0-9]{1,9})([KMGT]?)", value := self.options[name])):
            raise UserError(f"--{name.replace('_', '-')} needs a size such as 4G, not {value!r}.")
        return f"{int(found[1]) * times}{found[2]}"


def parse_request(arguments: Sequence[str]) -> Request:
    """Parse the arguments. As in Kaldi, options go on either side of the range; the last wins."""
    words, options, switches, span = list(arguments), {}, list[str](), None
    while len(words) > 2:
        word = words[0]
        if word.startswith("--"):
            name, equals, value = words.pop(0).removeprefix("--").partition("=")
            options[name.replace("-", "_")] = value if equals else words.pop(0)
        elif word.startswith("-"):
            count = 1 + _VALUES_TAKEN.get(word, 1)
            switches, words = switches + words[:count], words[count:]
        elif not span and (span := _RANGE.fullmatch(word)):
            del words[0]
        else:
            break
    if len(words) < 2 or words[0].startswith("-") or _RANGE.fullmatch(words[0]):
        raise UserError(f"a log file and a command are needed.\n{USAGE}")
    log, command = words[0], " ".join(map(_quote, words[1:]))
    jobs = _expand(span, log, command) if span else [Job(Path(log), command)]
    request = Request(jobs, options, switches)
    if each := request.number("threads_per_gpu"):
        options.setdefault("num_threads", str(each * max(request.number("gpu"), 1)))
    return request


def _expand(span: re.Match[str], log: str, command: str) -> list[Job]:
    name, first, last = span[1], int(span[2]), int(span[3] or span[2])
    if not 1 <= first <= last < first + _MAX_JOBS:
        raise UserError(
            f"{span[0]} is not a range of up to {_MAX_JOBS:,} jobs. "
            "They count from 1, as in JOB=1:4."
        )
    if last > first and name not in log:
        raise UserError(f"The log name {log} must contain {name}, or the jobs would share one log.")
    numbers = map(str, range(first, last + 1))
    return [Job(Path(log.replace(name, n)), command.replace(name, n)) for n in numbers]


def _quote(word: str) -> str:
    """Quote a word that has spaces. As in Kaldi, a bare `|` or `>` is left for bash to run."""
    return word if re.fullmatch(r"\S+", word) else shlex.quote(word)
