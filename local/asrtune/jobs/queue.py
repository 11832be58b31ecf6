"""The queue backends. A job reports its end by writing its exit code to a file on shared disk."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from asrtune.errors import UserError
from asrtune.files import remove, write_lines
from asrtune.jobs.conf import QueueConfig
from asrtune.jobs.request import Job, Request
from asrtune.jobs.schedulers import Scheduler, Submitted
from asrtune.recipe import recipe_root

AGAIN = 75  # EX_TEMPFAIL: the job saved its work, and must be resubmitted
_POLL_SECONDS = 0.25
_QUERY_SECONDS = (1, 30)  # the interval between scheduler queries grows within this range
_DONE_WAIT_SECONDS = 60  # NFS may hide a new file for this long
_OWN_OPTIONS = {
    "backend", "config", "done_wait", "max_jobs_run", "threads_per_gpu", "mem_per_thread",
}  # fmt: skip
# However the launcher ends, SIGKILL included, its pipe closes and this cancels what it submitted.
_WATCHER = 'read -r _ || exec "$@"'


def run(request: Request, scheduler: Scheduler, on_poll: Callable[[], None]) -> list[Job]:
    """Run every job to its end, and return those that failed."""
    default = Path("conf", scheduler.config)  # a recipe's own, as in Kaldi
    default = default.absolute() if default.exists() else recipe_root() / default
    config = QueueConfig.read(Path(request.options.get("config", default)))
    failed, jobs = list[Job](), request.jobs
    while jobs:
        codes = _Array(request, jobs, scheduler, config).run(on_poll)
        failed += (job for job, code in zip(jobs, codes, strict=True) if code not in (0, AGAIN))
        jobs = [job for job, code in zip(jobs, codes, strict=True) if code == AGAIN]
    return failed


class _Array:
    """One submission of an array of jobs to the scheduler."""

    def __init__(
        self, request: Request, jobs: Sequence[Job], scheduler: Scheduler, config: QueueConfig
    ) -> None:
        self._request, self._jobs, self._scheduler, self._config = request, jobs, scheduler, config
        word = re.search("[A-Za-z]{1,15}", jobs[0].log.name)  # a name every scheduler accepts
        self._name = word[0] if word else "job"
        (above := jobs[0].log.parent / "q").mkdir(exist_ok=True)
        self._folder = Path(mkdtemp(prefix=f"{self._name}.", dir=above)).absolute()
        self._codes: dict[int, int] = {}

    def run(self, on_poll: Callable[[], None]) -> list[int | None]:
        """Submit and wait. Return each job's exit code, or None for a job that left none."""
        submitted = self._submit()
        with self._cancelled_unless_done(submitted):
            self._wait(submitted, on_poll)
        codes = [self._codes.get(n) for n in range(1, len(self._jobs) + 1)]
        failed = [pair for pair in zip(self._jobs, codes, strict=True) if pair[1] not in (0, AGAIN)]
        for job, code in failed:
            self._explain(job, submitted.id, code)
        if not failed:
            with suppress(OSError):  # the scheduler may still have its output open
                remove(self._folder)
        return codes

    def _submit(self) -> Submitted:
        scheduler, request, script = self._scheduler, self._request, self._folder / "job.sh"
        write_lines(script, self._script())
        given = {k: v for k, v in request.options.items() if k not in _OWN_OPTIONS}
        if "mem_per_thread" in request.options:
            threads = max(request.number("num_threads"), 1) if scheduler.mem_is_per_job else 1
            given.setdefault("mem", request.size("mem_per_thread", times=threads))
        output = shlex.quote(os.path.relpath(self._folder / "queue.log"))
        words = [self._config.submission(given), shlex.join(request.switches)]
        words.append(scheduler.options.format(name=self._name, output=output))
        if len(self._jobs) > 1:
            limit = request.number("max_jobs_run")
            array = scheduler.array + (scheduler.limit if limit else "")
            words.append(array.format(count=len(self._jobs), limit=limit))
        command = " ".join([*filter(None, words), shlex.quote(str(script))])
        answer = subprocess.run(
            ["bash", "-fc", command], capture_output=True, text=True, errors="replace", check=False
        )
        if answer.returncode or not (found := scheduler.submitted(answer.stdout)):
            raise UserError(
                f"The queue refused the job. Check {self._config.path} and cmd.sh.\n"
                f"{command}\n{(answer.stderr or answer.stdout).strip()}"
            )
        return found

    def _script(self) -> Iterator[str]:
        """Yield the job script. It sets its own environment, as a site's config may export none."""
        yield f"#!/bin/bash\ncd {shlex.quote(os.getcwd())} || exit 1"
        for name in filter(os.environ.__contains__, ("PATH", "PYTHONPATH")):
            yield f"export {name}={shlex.quote(os.environ[name])}"
        yield f"threads={self._request.number('num_threads') or ''}"
        yield f"case {f'${self._scheduler.variable}' if len(self._jobs) > 1 else 1} in"
        for n, job in enumerate(self._jobs, 1):
            values = {"log": job.log, "command": job.command, "done_file": self._done_file(n)}
            yield f"  {n}) {' '.join(f'{k}={shlex.quote(str(v))}' for k, v in values.items())} ;;"
        yield "esac"
        yield Path(__file__).with_name("task.sh").read_text(encoding="utf-8")

    def _done_file(self, number: int) -> Path:
        return self._folder / f"done.{number}"

    @contextmanager
    def _cancelled_unless_done(self, submitted: Submitted) -> Iterator[None]:
        with subprocess.Popen(
            ["bash", "-c", _WATCHER, "watcher", *self._scheduler.cancelling(submitted)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as watcher:
            yield
            if len(self._codes) == len(self._jobs):
                watcher.communicate(b"done\n")

    def _wait(self, submitted: Submitted, on_poll: Callable[[], None]) -> None:
        """Wait for the jobs. One that fails may be requeued, so wait until it leaves the queue."""
        caller, started = os.getppid(), time.monotonic()
        patience = self._request.number("done_wait", _DONE_WAIT_SECONDS)
        next_query, left_at = started + _QUERY_SECONDS[0], None
        while True:
            time.sleep(_POLL_SECONDS)
            if os.getppid() != caller:
                raise SystemExit(1)
            if left_at is None and (now := time.monotonic()) >= next_query:
                next_query = now + min(_QUERY_SECONDS[0] + (now - started) / 10, _QUERY_SECONDS[1])
                left_at = None if self._scheduler.holds(submitted) else time.monotonic()
            self._read_done_files()
            on_poll()
            ended = len(self._codes) == len(self._jobs)
            if ended and not any(self._codes.values()):
                return
            if left_at is not None and (ended or time.monotonic() - left_at > patience):
                return

    def _read_done_files(self) -> None:
        self._codes = {n: code for n, code in self._codes.items() if not code}
        for path in self._folder.glob("done.*[0-9]"):
            if (number := int(path.suffix[1:])) not in self._codes:
                with suppress(FileNotFoundError, ValueError):  # a requeued job removes its own
                    self._codes[number] = int(path.read_bytes())

    def _explain(self, job: Job, job_id: str, code: int | None) -> None:
        """Append the scheduler's output to a failed job's log, where the user will look."""
        output = self._folder / "queue.log"
        said = output.read_text(errors="replace").splitlines()[-5:] if output.exists() else []
        if code is None:
            said.append(
                f"Job {job_id} left the queue with no exit code: it was cancelled or killed, "
                "or its node failed."
            )
        with open(job.log, "a", encoding="utf-8") as log:
            log.writelines(f"# {line}\n" for line in said)
