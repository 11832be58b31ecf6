"""Locks an experiment, so that only one run at a time, and that run's jobs, can work on it.

python3 -m asrtune.experiment.lock FD FOLDER locks it on the shell's descriptor, and prints the
run's id. A lock belongs to the open file, so it lasts as long as the process that holds it.
"""

import fcntl
import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from asrtune.errors import UserError, exit_on_user_error
from asrtune.files import write_text

RUN_VARIABLE = "ASRTUNE_RUN"  # holds the id of the run that a job and its children belong to
_LOCK, _JOBS, _RUN = ".lock", ".jobs.lock", ".run"
_WAIT_SECONDS = 120  # for a job that is saving its work


def take_over(descriptor: int, folder: Path) -> str:
    if not _try(descriptor):
        raise UserError(f"Another run is using {folder}. Wait for it, or give another --tag.")
    deadline, waited = time.monotonic() + _WAIT_SECONDS, False
    with open(folder / _JOBS, "a+b") as jobs:
        while not _try(jobs):
            if time.monotonic() > deadline:
                raise UserError(f"Jobs of an earlier run are still using {folder}. Cancel them.")
            if not waited:
                print("Waiting for the jobs of an earlier run to end.", file=sys.stderr)
            waited = True
            time.sleep(0.2)
        write_text(folder / _RUN, run := secrets.token_hex(8))
    return run


@contextmanager
def working_on(folder: Path) -> Iterator[None]:
    """Hold the jobs' lock. Fail if a later run took over, as it may while a job is queued."""
    with open(folder / _JOBS, "a+b") as jobs:
        fcntl.flock(jobs, fcntl.LOCK_SH)
        if (folder / _RUN).read_text(encoding="utf-8") != os.environ[RUN_VARIABLE]:
            raise UserError(f"A later run has taken over {folder}.")
        yield


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep any run from starting on an experiment. Raise an error if one is already using it."""
    with open(folder / _LOCK, "ab") as run, open(folder / _JOBS, "a+b") as jobs:
        if not (_try(run) and _try(jobs)):
            raise UserError(f"A run is using {folder}. Wait for it to end.")
        yield


def is_running(folder: Path) -> bool:
    if not (folder / _LOCK).exists():
        return False
    with open(folder / _LOCK, "rb") as run:
        return not _try(run, fcntl.LOCK_SH)


def _try(file: int | IO[bytes], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


if __name__ == "__main__":
    with exit_on_user_error():
        print(take_over(int(sys.argv[1]), Path(sys.argv[2])))
