"""python3 -m asrtune.jobs [options] [JOB=1:N] LOG COMMAND..."""

import re
import sys
from contextlib import closing
from pathlib import Path

from asrtune.errors import UserError, exit_on_user_error
from asrtune.jobs import local, queue
from asrtune.jobs.monitor import Monitor
from asrtune.jobs.request import USAGE, parse_request
from asrtune.jobs.schedulers import SCHEDULERS
from asrtune.progress import NOTE, PROGRESS

_TAIL_LINES = 20
_ECHO = re.compile(r"error: (A rank failed|Rank \d+ ended with code \d)")  # names no cause


def main(arguments: list[str]) -> None:
    if arguments in (["-h"], ["--help"]):
        print(USAGE)
        return
    request = parse_request(arguments)
    backend = request.options.get("backend", "local")
    if backend not in ("local", *SCHEDULERS):
        raise UserError(
            f"There is no backend {backend}. There are: local, {', '.join(SCHEDULERS)}."
        )
    for job in request.jobs:
        job.log.parent.mkdir(parents=True, exist_ok=True)
        if job.log.is_file():
            job.log.replace(f"{job.log}.old")
        job.log.touch()
    with closing(Monitor([job.log for job in request.jobs])) as monitor:
        if backend == "local":
            failed = local.run(request, monitor.poll)
        else:
            failed = queue.run(request, SCHEDULERS[backend], monitor.poll)
    if failed:
        log = failed[0].log.absolute()
        sys.exit(f"{len(failed)} / {len(request.jobs)} failed. The end of {log}:\n{_tail(log)}")


def _tail(log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    noise = [NOTE, PROGRESS]
    # Once a rank has named a cause, the other ranks' tracebacks only show its effects.
    if any(line.startswith("error: ") and not _ECHO.match(line) for line in lines):
        noise.append("[rank")
    return "\n".join([line for line in lines if not line.startswith(tuple(noise))][-_TAIL_LINES:])


if __name__ == "__main__":
    with exit_on_user_error():
        main(sys.argv[1:])
