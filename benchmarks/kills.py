"""Kill a run at seeded moments, start it again each time, and compare it with an unbroken one.

Options that are not listed here go to run.sh.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from asrtune.files import file_digest
from commands import ROOT

_TAG = "run"
_STAGES = 5


def start(workdir: Path, options: list[str]) -> "subprocess.Popen[str]":
    command = [str(ROOT / "run.sh"), "--workdir", str(workdir), "--tag", _TAG, *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def stage_seconds(workdir: Path, options: list[str]) -> list[float]:
    run = start(workdir, options)
    assert run.stdout
    times = [time.monotonic() for line in run.stdout if line.startswith("Stage ")]
    if run.wait():
        sys.exit(f"The run in {workdir} failed.")
    return [b - a for a, b in zip(times, [*times[1:], time.monotonic()], strict=True)]


def kill(workdir: Path, options: list[str], stage: int, seconds: float, everything: bool) -> bool:
    """So long into a stage: run.sh alone, or all under it too. False if it ended first."""
    run = start(workdir, [*options, "--stop_stage", str(stage)])
    assert run.stdout
    next(line for line in run.stdout if line.startswith(f"Stage {stage}"))
    with suppress(subprocess.TimeoutExpired):
        if run.wait(seconds):
            sys.exit("The run failed by itself.")
        return False
    top = psutil.Process(run.pid)
    for process in [top, *(top.children(recursive=True) if everything else [])]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    run.wait()
    return True


def outcome(workdir: Path) -> dict[str, Any]:
    folder = workdir / "exp" / _TAG
    files = [*workdir.glob("data/*/text"), *folder.glob("model/*"), *folder.glob("decode/**/text")]
    found: dict[str, Any] = {str(f.relative_to(workdir)): file_digest(f) for f in files}
    return found | {"results": json.loads((folder / "results.json").read_bytes())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--kills", type=int, default=20)
    args, options = parser.parse_known_args()
    unbroken, broken, rng = args.out / "unbroken", args.out / "broken", random.Random(0)
    lengths, counts = stage_seconds(unbroken, options), [0] * _STAGES
    for stage, length in enumerate(lengths, 1):
        # What a stage has done stays done, so its kills come ever later in it.
        share = (args.kills - sum(counts)) // (_STAGES + 1 - stage)
        for moment in sorted(rng.uniform(0.05, 0.75) * length for _ in range(share)):
            counts[stage - 1] += kill(broken, options, stage, moment, rng.random() < 0.75)
    stage_seconds(broken, options)
    first, second = outcome(unbroken), outcome(broken)
    different = [name for name in first | second if first.get(name) != second.get(name)]
    print(f"kills in each stage: {counts}; {len(first)} outputs; different: {different}")
    sys.exit(bool(different))


if __name__ == "__main__":
    main()
