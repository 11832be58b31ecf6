"""python3 -m asrtune.jobs [options] [JOB=1:N] LOG COMMAND..."""

import sys
from contextlib import closing
from pathlib import Path

from asrtune.errors import exit_on_user_error
from asrtune.jobs import local
from asrtune.jobs.monitor import Monitor
from asrtune.jobs.request import parse_request
from asrtune.progress import NOTE, PROGRESS

_TAIL_LINES = 20


def main() -> None:
    request = parse_request(sys.argv[1:])
    for job in request.jobs:
        job.log.parent.mkdir(parents=True, exist_ok=True)
        if job.log.is_file():
            job.log.replace(f"{job.log}.old")
        job.log.touch()
    with closing(Monitor([job.log for job in request.jobs])) as monitor:
        failed = local.run(request, monitor.poll)
    if failed:
        log = failed[0].log.absolute()
        sys.exit(f"{len(failed)} / {len(request.jobs)} failed. The end of {log}:\n{_tail(log)}")


def _tail(log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    return "\n".join([x for x in lines if not x.startswith((NOTE, PROGRESS))][-_TAIL_LINES:])


if __name__ == "__main__":
    with exit_on_user_error():
        main()
