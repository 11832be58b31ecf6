"""The commands and output patterns of Slurm, SGE and PBS. None needs an accounting service."""

import re
import subprocess
from typing import NamedTuple

_QUERY_SECONDS = 60


class Submitted(NamedTuple):
    id: str
    where: list[str]  # options that name its cluster. Without them, the id may be another job's


class Scheduler(NamedTuple):
    config: str  # the usual name in conf/
    variable: str  # the environment variable that holds a job's index in its array
    options: str  # submit options, with {name} for the job and {output} for its output file
    array: str  # the option that submits an array of {count} jobs
    limit: str  # appended to `array` to run at most {limit} jobs at once
    job_id: str  # matches the job id, and any cluster name, in the submit command's output
    query: str  # the command that lists job {id} while any of it is waiting or running
    listed: str  # matches the query's output while the job is listed
    forgotten: str  # matches the query's error once the job has left the queue
    cancel: str
    mem_is_per_job: bool = False  # else --mem is for each core

    def submitted(self, answer: str) -> Submitted | None:
        """Parse the job from the submit command's output, or return None if it names none."""
        if not (found := re.search(self.job_id, answer, re.MULTILINE)):
            return None
        cluster = found.groupdict().get("cluster")
        return Submitted(found[1], [f"--clusters={cluster}"] if cluster else [])

    def cancelling(self, job: Submitted) -> list[str]:
        return [self.cancel, *job.where, job.id]

    def holds(self, job: Submitted) -> bool:
        """Return whether the job is still queued or running. With no answer, assume that it is."""
        try:
            answer = subprocess.run(
                [*(word.format(id=job.id) for word in self.query.split()), *job.where],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_QUERY_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return True
        if answer.returncode:
            return not re.search(self.forgotten, answer.stdout + answer.stderr, re.IGNORECASE)
        return bool(re.search(self.listed, answer.stdout, re.MULTILINE))


SCHEDULERS = {
    "slurm": Scheduler(
        config="slurm.conf",
        variable="SLURM_ARRAY_TASK_ID",
        options="--parsable --job-name {name} --output {output} --open-mode append",
        array="--array 1-{count}",
        limit="%{limit}",
        job_id=r"^(\d+)(?:;(?P<cluster>\S+))?$",
        query="squeue --noheader --format %i --jobs {id}",
        listed=r"^\s*\d",
        forgotten="invalid job id",
        cancel="scancel",
    ),
    "sge": Scheduler(
        config="queue.conf",
        variable="SGE_TASK_ID",
        options="-terse -N {name} -o {output} -j y",
        array="-t 1-{count}",
        limit=" -tc {limit}",
        job_id=r"^(\d+)(?:\.\S+)?$",
        query="qstat -j {id}",
        listed=r"\A(?![\s\S]*^error reason)",  # a job in an error state would wait for ever
        forgotten="do not exist",
        cancel="qdel",
    ),
    "pbs": Scheduler(
        config="pbs.conf",
        variable="PBS_ARRAY_INDEX",
        options="-N {name} -o {output} -j oe",
        array="-J 1-{count}",
        limit="%{limit}",
        job_id=r"^(\d+\S*)$",
        query="qstat -f {id}",
        listed=r"job_state = [^CFX]",
        forgotten="unknown job id|has finished",
        cancel="qdel",
        mem_is_per_job=True,
    ),
}
