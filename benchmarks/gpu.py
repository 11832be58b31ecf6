"""Prove a GPU with one command: tests, the recipe for each family, and speed beside the peers.

It runs from the source tree with the Python that starts it, and uses no network. What gpu_kit.py
has gathered is installed into a scratch folder. A part that fails or runs out of time is reported,
and the next goes on. The report is written again after each part.
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from commands import KIT, ROOT

_RECIPES = {
    "whisper-small": "lora",
    "wav2vec2-base": "full",
    "granite": "lora",
    "owsm-base": "lora",
}
_SHOWN_LINES = 120  # of each part's output
_VERSIONS = (
    "import sys, torch, transformers, peft; print('Python ' + sys.version.split()[0], "
    "*(f'{m.__name__} {m.__version__}' for m in (torch, transformers, peft)), sep=', ')"
)


class Part(NamedTuple):
    name: str
    command: str  # for bash, in the repository's root
    share: float  # of the whole time, that it may take at most


class Outcome(NamedTuple):
    name: str
    verdict: str
    seconds: float
    output: str


def checks(scratch: Path, rehearse: bool) -> list[Part]:
    """Return the parts that show whether it works. They time nothing, so they can share the GPU."""
    tests = f"-k 'doctors or hub' --basetemp {scratch}/tests" if rehearse else "-n 4"
    parts = [
        Part("device", f'python3 -c "{_VERSIONS}" && python3 -m asrtune.decoding.gpu', 0.4),
        Part("CUDA tests", f"python3 -m pytest -q --tb=short tests/gpu/test_cuda.py {tests}", 0.4),
    ]
    steps, trained, scored = (2, 8, 2) if rehearse else (20, 500, 8)
    for kind, method in _RECIPES.items():
        folder = scratch / kind
        make = f"python3 benchmarks/random_models.py {kind} {folder}/model {'--toy' * rehearse}"
        options = f"--model {folder}/model --method {method} --workdir {folder} --ngpu 1 --nj 2"
        options += f" --max_train_clips {trained} --max_eval_clips {scored} --stop_stage 5"
        # Random weights end no text, so the checks on long recordings would take minutes.
        options += f" --set max_steps={steps} --set validate_every_steps={steps} --set checks=no"
        options += " --set micro_batch_seconds=30 --set workers=0 --set beam_size=1" * rehearse
        run = f"./run.sh --data egs/demo/corpus/metadata.csv --lang it {options}"
        parts.append(Part(f"stages 1-5, {kind}, {method}", f"{make} && {run}", 0.4))
    return parts


def timings(rehearse: bool, peak_tflops: float | None) -> list[Part]:
    """Return the parts that measure speed, the most telling first."""
    peak = f" --peak_tflops {peak_tflops}" if peak_tflops else ""

    def steps(model: str, methods: str, batches: str, more: str = "") -> str:
        options = f"--models {model} --batches {batches}"
        if rehearse:
            toy = "granite-toy" if model == "granite" else "whisper-toy"
            options = f"--models {toy} --batches 1 --steps 1 --matmul_size 64"
        return f"python3 benchmarks/steps.py {options} --methods {methods} {more}{peak}"

    decoding = f"python3 benchmarks/decode_steps.py --compile{peak}"
    decoding += " --toy --windows 2 --tokens 4 --batches 2 --matmul_size 64" * rehearse
    return [
        Part("steps, whisper-small", steps("whisper-small", "lora full", "8 32"), 0.12),
        Part("steps, large-v3", steps("whisper-large-v3", "lora", "1 8"), 0.12),
        Part("decoding", decoding, 0.15),
        Part("steps, Granite", steps("granite", "lora", "8 32"), 0.08),
        Part("steps, compiled", steps("whisper-small", "lora", "32", "--compile"), 0.4),
    ]


def prepare(scratch: Path, kit: Path, rehearse: bool) -> dict[str, str]:
    """Unpack the kit, if there is one. Returns the environment for every part."""
    paths, site = [ROOT / "local"], scratch / "site"
    variables = {"ASRTUNE_ENV": sys.prefix, "HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "0"}
    variables["PATH"] = f"{sys.prefix}/bin:{os.environ['PATH']}"
    present = {re.sub(r"[-_.]+", "_", package.name.lower()) for package in distributions()}
    wheels = [w for w in kit.glob("wheels/*.whl") if w.name.split("-")[0].lower() not in present]
    if wheels:
        options = ["--quiet", "--no-index", "--no-deps", f"--target={site}"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *wheels], check=False)
        paths.append(site)
    if (models := kit / "models.tar.xz").exists():
        with tarfile.open(models) as packed:
            packed.extractall(scratch / "hub", filter="data")
        variables["HF_HUB_CACHE"] = str(scratch / "hub")
    if rehearse:
        paths.append(ROOT / "tests/gpu/pretend")
        variables["CUDA_VISIBLE_DEVICES"] = "0"
    variables |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONUNBUFFERED": "1"}
    return os.environ | variables


def run(part: Part, environment: dict[str, str], seconds: float) -> Outcome:
    started = time.monotonic()
    with TemporaryFile("w+", errors="replace") as log:
        command = ["bash", "-c", part.command]
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            verdict = "FAILED" if process.wait(max(seconds, 0)) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "OUT OF TIME"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        output = "".join(log.readlines()[-_SHOWN_LINES:]).strip()
    return Outcome(part.name, verdict, time.monotonic() - started, f"$ {part.command}\n{output}")


def report(outcomes: list[Outcome], rehearse: bool) -> str:
    title = "A rehearsal on the pretend device, whose figures mean nothing" if rehearse else "A GPU"
    rows = [f"| {name} | {verdict} | {seconds:.0f} |" for name, verdict, seconds, _ in outcomes]
    parts = [f"## {outcome.name}\n\n```\n{outcome.output}\n```\n" for outcome in outcomes]
    return "\n".join([f"# {title}\n", "| part | result | s |", "|---|---|--:|", *rows, "", *parts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("gpu-report.md"), help="default gpu-report.md")
    add("--minutes", type=float, help="for everything; default 8, or 60 in a rehearsal")
    add("--jobs", type=int, help="checks at a time; default all. Use 1 on a GPU of under 40 GB")
    add("--only", default="", metavar="PATTERN", help="run the parts whose name has this")
    add("--peak_tflops", type=float, help="from the data sheet: 989 for an H100 SXM in bf16")
    add("--kit", type=Path, default=KIT, help="the folder that gpu_kit.py wrote")
    add("--rehearse", action="store_true", help="with toy models, on the pretend device")
    args = parser.parse_args()
    total = 60 * (args.minutes or (60 if args.rehearse else 8))
    deadline, outcomes = time.monotonic() + 0.98 * total, list[Outcome]()
    args.out.parent.mkdir(parents=True, exist_ok=True)

    with TemporaryDirectory() as scratch:
        environment = prepare(Path(scratch), args.kit, args.rehearse)

        def attempt(part: Part, threads: dict[str, str]) -> Outcome:
            seconds = min(part.share * total, deadline - time.monotonic())
            return run(part, environment | threads, seconds)

        cores = os.cpu_count() or 1
        for parts, jobs, threads in (
            (
                checks(Path(shlex.quote(scratch)), args.rehearse),
                args.jobs or cores,
                cores // 4 or 1,
            ),
            (timings(args.rehearse, args.peak_tflops), 1, cores),
        ):
            with ThreadPoolExecutor(jobs) as pool:
                chosen = (part for part in parts if re.search(args.only, part.name))
                limit = {"OMP_NUM_THREADS": str(threads)}
                for done in as_completed([pool.submit(attempt, part, limit) for part in chosen]):
                    outcomes.append(outcome := done.result())
                    args.out.write_text(report(outcomes, args.rehearse), encoding="utf-8")
                    print(f"{outcome.name}: {outcome.verdict}, in {outcome.seconds:.0f} s")
                    print(*re.findall(r"^\| .*\n", outcome.output + "\n", re.M), sep="", end="")
    print(f"The report is {args.out}")
    sys.exit(not outcomes or any(outcome.verdict != "passed" for outcome in outcomes))


if __name__ == "__main__":
    main()
