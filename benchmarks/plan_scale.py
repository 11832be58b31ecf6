"""The time and memory that one rank needs to open a large corpus and plan all of an epoch."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from asrtune.config import TrainConfig
from asrtune.corpus.datadir import Utterance
from asrtune.corpus.pauses import Context
from asrtune.models.registry import family_of
from asrtune.models.source import ModelSource
from asrtune.training.examples import Example, Examples
from asrtune.training.sampler import WindowSampler
from asrtune.training.schedule import Schedule
from commands import MODEL, timed

_CLIPS_PER_RECORDING = 500


def made_up(count: int) -> Iterator[Example]:
    """Half are lone clips, and half are cut from recordings. No audio is needed to plan."""
    rng = np.random.default_rng(0)
    lengths, gaps = rng.lognormal(1.4, 0.6, count).clip(0.3, 30), rng.exponential(0.6, count) + 0.01
    for n, (seconds, gap) in enumerate(zip(lengths.tolist(), gaps.tolist(), strict=True)):
        text, place = "word " * round(2.5 * seconds), f"dump/audio/{n // 2000:016x}.ark:{n}"
        context = Context()
        if n > count // 2 and (count - 1 - n) % _CLIPS_PER_RECORDING:
            context = Context(text, Utterance("", "", place, "", gap, "sv", ""), gap)
        yield Example(
            Utterance(f"{n:020}", text, place, "", seconds, "sv", ""), len(text) // 3, context
        )


def plan(path: Path) -> None:
    source, config, started = ModelSource.resolve(MODEL), TrainConfig(), time.perf_counter()
    examples, target_encoder = (
        Examples.open(path),
        family_of(source).load_target_encoder(source.folder, {}),
    )
    schedule = Schedule.for_corpus(config, sum(examples.shapes.seconds), len(examples), 0)
    sampler = WindowSampler(examples, target_encoder, config, schedule)
    sampler.step(0, 0)
    print(f"the first step is ready after {time.perf_counter() - started:.1f} s")
    steps = (sampler.step(0, n) for n in range(schedule.steps_per_epoch))
    clips = sum(len(window.clips) for step in steps for window in step)
    print(f"{clips} clips in {schedule.steps_per_epoch} steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--clips", type=int, default=5_000_000)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    path, log = args.workdir / f"{args.clips}.arrow", args.workdir / "plan.log"
    if args.as_rank:
        plan(path)
        return
    if not path.exists():
        Examples.write(path, made_up(args.clips))
    seconds, peak = timed([sys.executable, *sys.argv, "--as-rank"], log)
    print(f"{log.read_text(encoding='utf-8')}{seconds:.1f} s in all, and {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
