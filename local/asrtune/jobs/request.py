"""Kaldi's command line for an array of jobs."""

import argparse
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from asrtune.errors import UserError

_RANGE = re.compile(r"([A-Za-z_]\w*)=(\d+)(?::(\d+))?")


@dataclass(frozen=True)
class Job:
    log: Path
    command: str  # for bash


@dataclass(frozen=True)
class Request:
    jobs: list[Job]
    gpus: int  # for each job
    threads: int | None
    max_running: int | None


def parse_request(arguments: Sequence[str]) -> Request:
    parser = argparse.ArgumentParser(
        prog="python3 -m asrtune.jobs",
        usage="%(prog)s [options] [JOB=1:N] LOG COMMAND...",
        description="Run COMMAND through bash for each JOB, which is replaced in LOG and COMMAND.",
    )
    parser.add_argument("--gpu", type=int, default=0, help="GPUs for each job")
    parser.add_argument("--num-threads", type=int, help="for each job; default: a share of cores")
    parser.add_argument("--max-jobs-run", type=int, help="jobs at a time; default: all")
    parser.add_argument("--mem", help="for queues; no effect on local jobs")
    parser.add_argument("--config", help="for queues; no effect on local jobs")
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)

    words = options.words
    span = _RANGE.fullmatch(words[0]) if words else None
    if span:
        words = words[1:]
    if len(words) < 2:
        parser.error("a log file and a command are needed")
    log, command = words[0], " ".join(map(_quote, words[1:]))
    jobs = _expand(span, log, command) if span else [Job(Path(log), command)]
    return Request(jobs, options.gpu, options.num_threads, options.max_jobs_run)


def _expand(span: re.Match[str], log: str, command: str) -> list[Job]:
    name, first, last = span[1], int(span[2]), int(span[3] or span[2])
    if not 1 <= first <= last:
        raise UserError(f"{span[0]} is not a range of jobs. They count from 1, as in JOB=1:4.")
    if last > first and name not in log:
        raise UserError(f"The log name {log} must contain {name}, or the jobs would share one log.")
    numbers = map(str, range(first, last + 1))
    return [Job(Path(log.replace(name, n)), command.replace(name, n)) for n in numbers]


def _quote(word: str) -> str:
    """As in Kaldi, a word with a space stays one word, while a bare `|` or `>` is for bash."""
    return word if re.fullmatch(r"\S+", word) else shlex.quote(word)
