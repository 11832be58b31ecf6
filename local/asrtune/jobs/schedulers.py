"""What differs among schedulers. None of it needs an accounting service."""

import re
import subprocess
from typing import NamedTuple

_QUERY_SECONDS = 60


class Scheduler(NamedTuple):
    config: str  # the usual name in conf/
    variable: str  # that numbers the jobs of an array
    options: str  # with {name} and {output}, which is a file
    array: str  # with {count}
    limit: str  # follows `array`, with {limit}
    job_id: str  # a pattern for it in the answer to a submission
    query: str  # with {id}; lists the job while any of it is waiting or running
    listed: str  # a pattern for that in its answer
    forgotten: str  # a pattern for its error once the job has left
    cancel: str

    def holds(self, job_id: str) -> bool:
        """A scheduler that does not answer may well have the job still."""
        try:
            answer = subprocess.run(
                [word.format(id=job_id) for word in self.query.split()],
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
        job_id=r"^(\d+)(?:;\S+)?$",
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
    ),
}
