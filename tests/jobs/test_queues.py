"""Queue configs, and the queue backends against stand-ins for Grid Engine and PBS."""

import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import forms
from asrtune.errors import UserError
from asrtune.jobs.conf import QueueConfig
from asrtune.jobs.request import parse_request
from helpers import ROOT, call

SITE = """# a site's own
command sbatch --export=PATH
option mem=* --mem-per-cpu $0
option mem=0          # nothing
default gpu=0
option gpu=0 -p cpu
option gpu=* -p gpu --gres=gpu:$0 -c $0
"""
# It runs the array's jobs at once, with a bare environment, and may hide a done-file for a while.
QSUB = r"""#!/bin/bash
echo "$@" >> submitted
[[ $* =~ -[tJ]\ 1-([0-9]+) ]]
for n in $(seq "${BASH_REMATCH[1]:-1}"); do
  [[ $n == "$LOST" ]] || env -i SGE_TASK_ID=$n PBS_ARRAY_INDEX=$n /bin/bash "${@: -1}"
done
if [[ $LATE ]]; then
  done_file=$(dirname "${@: -1}")/done.1
  mv "$done_file" hidden
  (until [[ -e asked ]]; do sleep 0.1; done; sleep 1; mv hidden "$done_file") &>/dev/null &
fi
echo "$ANSWER"
"""
QSTAT = '#!/bin/bash\ntouch asked; echo "$GONE" >&2; exit 1\n'
KINDS = {
    "sge": {"ANSWER": "7.1-3:1", "GONE": "Following jobs do not exist: 7"},
    "pbs": {"ANSWER": "7[].server", "GONE": "qstat: Unknown Job Id 7[].server"},
}


def read(tmp_path, content):
    (tmp_path / "q.conf").write_bytes(content if isinstance(content, bytes) else content.encode())
    return QueueConfig.read(tmp_path / "q.conf")


@pytest.mark.parametrize(
    "content",
    [
        SITE,
        SITE.replace(" ", "\t"),
        "\ufeff" + SITE.replace("\n", " \r\n\r\n"),
        SITE.encode("utf-16"),
    ],
    ids=range(4),
)
def test_a_site_s_config_is_followed(tmp_path, content):
    config = read(tmp_path, content)
    assert config.submission({"mem": "0"}) == "sbatch --export=PATH -p cpu"
    asked = config.submission({"gpu": "2", "mem": "4G"})
    assert asked == "sbatch --export=PATH -p gpu --gres=gpu:2 -c 2 --mem-per-cpu 4G"
    with pytest.raises(UserError, match="does not declare --num_nodes 2"):
        config.submission({"num_nodes": "2"})


@pytest.mark.parametrize(
    ("content", "message"), [(SITE + "gpu 1", "line 8: write"), ("option a=*", "needs a line")]
)
def test_a_bad_config_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("name", ["slurm", "queue", "pbs"])
def test_the_shipped_configs_declare_what_cmd_sh_asks_for(name):
    options = {"mem": "4G", "num_threads": "4", "gpu": "3", "time": "1:00:00"}
    assert "=3" in QueueConfig.read(ROOT / f"conf/{name}.conf").submission(options).replace(
        ":3", "=3"
    )


@given(st.permutations([["--num-threads", "2"], ["-pe", "smp", "4"], ["--mem=1G"], ["JOB=2:3"]]))
def test_options_stand_on_either_side_of_the_range(groups):
    request = parse_request(
        [*(word for group in groups for word in group), "JOB.log", "ls", "-l", "JOB"]
    )
    assert (request.options, request.switches) == (
        {"num_threads": "2", "mem": "1G"},
        ["-pe", "smp", "4"],
    )
    assert [job.command for job in request.jobs] == ["ls -l 2", "ls -l 3"]


@pytest.fixture(params=KINDS)
def submit(request, tmp_path):
    for name, script in {"qsub": QSUB, "qstat": QSTAT, "qdel": "#!/bin/bash\n"}.items():
        forms.write(tmp_path / "bin" / name, script).chmod(0o755)
    environment = KINDS[request.param] | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    launch = [sys.executable, "-m", "asrtune.jobs", "--backend", request.param]
    return lambda *words, **more: call(tmp_path, *launch, *words, **environment, **more)


def test_an_array_runs_with_its_options_and_a_late_done_file_is_no_failure(submit, tmp_path):
    options = ["--gpu", 1, "--num-threads", 3, "--max-jobs-run", 2, "-q", "all.q@blade*"]
    result = submit(
        *options, "JOB=4:6", "a b/x.JOB.log", "echo", "note: it's JOB", "$OMP_NUM_THREADS", LATE="1"
    )
    assert (result.returncode, result.stdout) == (0, "".join(f"  it's {n} 3\n" for n in (4, 5, 6)))
    asked = (tmp_path / "submitted").read_text()
    assert "-q all.q@blade*" in asked and ("-t 1-3 -tc 2" in asked or "-J 1-3%2" in asked)
    assert "# Ended (code 0)" in (tmp_path / "a b/x.6.log").read_text()


def test_a_lost_job_is_named(submit):
    result = submit("--done-wait", 0, "JOB=1:3", "x.JOB.log", "true", LOST="2")
    assert result.returncode == 1 and "1 / 3 failed" in result.stderr
    assert "x.2.log" in result.stderr and "left the queue with no exit code" in result.stderr


def test_only_a_job_that_asks_for_it_is_submitted_again(submit, tmp_path):
    script = "echo >> ran.JOB; [ JOB = 1 ] || [ $(wc -l < ran.JOB) = 2 ] || exit 75"
    assert submit("JOB=1:2", "x.JOB.log", "bash", "-c", script).returncode == 0
    assert [len((tmp_path / f"ran.{n}").read_text()) for n in (1, 2)] == [1, 2]


def submitted_by_cmd_sh(tmp_path, backend, options, answer="7"):
    """Runs cuda_cmd on a queue whose commands note how they were called, and run nothing."""
    script = '#!/bin/bash\necho "${0##*/} $*" >> calls\n'
    script += f'[[ $0 != *sbatch && $0 != *qsub ]] || echo "{answer}"\n'
    for name in ("sbatch", "squeue", "scancel", "qsub", "qstat", "qdel"):
        forms.write(tmp_path / "bin" / name, script).chmod(0o755)
    command = f'. "$0"; $cuda_cmd --done-wait 0 {options} x.log true'
    path = os.pathsep.join([str(tmp_path / "bin"), f"{sys.prefix}/bin", os.environ["PATH"]])
    call(tmp_path, "bash", "-c", command, ROOT / "cmd.sh", cmd_backend=backend, PATH=path)
    return (tmp_path / "calls").read_text().splitlines()


@pytest.mark.parametrize(
    ("backend", "options", "asked"),
    [
        ("slurm", "--gpu 8", ["--cpus-per-task 32", "--mem-per-cpu 4G"]),
        ("slurm", "--gpu 0", ["--cpus-per-task 4", "--mem-per-cpu 4G"]),
        ("slurm", "--num-threads 6 --mem 9G --gpu 2", ["--cpus-per-task 6", "--mem-per-cpu 9G"]),
        ("pbs", "--gpu 1", ["ncpus=4", "mem=16GB"]),
        ("pbs", "--gpu 2", ["ncpus=8", "mem=32GB"]),
        ("pbs", "--mem 20G --gpu 2", ["ncpus=8", "mem=20GB"]),
    ],
)
def test_training_asks_for_cores_and_memory_for_each_gpu(tmp_path, backend, options, asked):
    submission = submitted_by_cmd_sh(tmp_path, backend, options)[0]
    assert [words for words in asked if f"{words} " not in submission] == []


def test_a_job_on_another_cluster_is_watched_and_cancelled_there(tmp_path):
    _, query, cancel = submitted_by_cmd_sh(tmp_path, "slurm", "-M other", answer="77;other")
    assert query.endswith("--jobs 77 --clusters=other")
    assert cancel == "scancel --clusters=other 77"
