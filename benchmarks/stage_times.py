"""The seconds that each stage and command takes, as a user calls it, on small and large corpora.

The corpora are made from the clips of one table. Each run has an empty working folder. OWSM-CTC has
the base model's size and random weights, which change none of its times.
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import owsm_models
from asrtune.corpus.audio import SAMPLE_RATE, to_wave
from commands import MODEL, ROOT, timed
from join_clips import Clip, joined, read_clips, write_clips

_LENGTHS = {"short": (0, 10), "10-15 s": (10, 15), "30 s": (27, 30)}
_CORPORA = {f"2 min, {name}": (2.0, [name]) for name in _LENGTHS}  # minutes of each length
_CORPORA |= {"2 min, mixed": (2 / 3, [*_LENGTHS]), "3.5 h, mixed": (70, [*_LENGTHS])}
_MODELS = {"whisper": MODEL, "wav2vec2": "facebook/wav2vec2-base-960h"}


class Run(NamedTuple):
    model: str
    method: str
    corpus: str
    length: str


RUNS = [
    *(Run("whisper", "lora", f"2 min, {name}", "epochs=3") for name in _LENGTHS),
    Run("whisper", "full", "2 min, mixed", "epochs=3"),
    *(
        Run(model, method, "2 min, mixed", "epochs=3")
        for model in ("wav2vec2", "owsm-ctc")
        for method in ("lora", "full")
    ),
    Run("whisper", "lora", "3.5 h, mixed", "epochs=1"),
    Run("wav2vec2", "lora", "3.5 h, mixed", "max_steps=3"),
    Run("owsm-ctc", "full", "3.5 h, mixed", "max_steps=3"),
]


def first_minutes(clips: Iterable[Clip], minutes: float) -> Iterator[Clip]:
    left = minutes * 60 * SAMPLE_RATE
    for clip in clips:
        yield clip
        if (left := left - len(clip[0])) <= 0:
            return


def corpus_of(name: str, clips: list[Clip], scratch: Path) -> Path:
    (minutes, lengths), folder = _CORPORA[name], scratch / "corpora" / name
    orders = (np.random.default_rng(n).permutation(len(clips)) for n in range(len(lengths)))
    parts = (
        first_minutes(joined((clips[n] for n in order), *_LENGTHS[length]), minutes)
        for length, order in zip(lengths, orders, strict=True)
    )
    if not folder.exists():
        write_clips((clip for part in parts for clip in part), folder)
    return folder


def model_of(name: str, clips: list[Clip], scratch: Path) -> str | Path:
    if name not in _MODELS and not (scratch / name).exists():
        audio = to_wave(np.concatenate([samples for samples, _ in clips[:20]]))
        owsm_models.make(
            "ctc", scratch / name, [text for _, text in clips], audio, owsm_models.BASE
        )
    return _MODELS.get(name, scratch / name)


def measure(run: Run, clips: list[Clip], lang: str, workdir: Path) -> list[str]:
    corpus = corpus_of(run.corpus, clips, workdir.parent)
    model, folder = model_of(run.model, clips, workdir.parent), workdir / "exp/t"
    recipe: list[Any] = [ROOT / "run.sh", "--workdir", workdir, "--tag", "t", "--data", corpus]
    recipe += ["--lang", lang, "--model", model, "--method", run.method, "--set", run.length]
    commands = [[*recipe, f"--stage={n}", f"--stop_stage={n}"] for n in range(1, 7)] + [recipe]
    heard = sorted(corpus.glob("*.flac"))[::10]
    commands.append(["asrtune", "transcribe", "--model", folder, *heard])
    texts = workdir / "data/test/text", folder / "decode/tuned/test/text"
    commands.append(["asrtune", "score", *texts, "--lang", lang])
    workdir.mkdir()
    cells = [f"{timed(c, workdir / f'{n}.log')[0]:.1f}" for n, c in enumerate(commands, 1)]
    training, stats = (
        json.loads((folder / f).read_bytes()) for f in ("train.json", "stats/stats.json")
    )
    return [*cells, f"{stats['seconds'] * training['epochs_run'] / training['step_seconds']:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--lang", required=True)
    parser.add_argument("--runs", type=int, nargs="+", default=range(len(RUNS)), help="from 0")
    args = parser.parse_args()
    clips, scratch = list(read_clips(args.table)), args.scratch.resolve()
    scratch.mkdir(parents=True, exist_ok=True)
    for program in (ROOT / "run.sh", "asrtune"):
        seconds, _ = timed([program, "--help"], scratch / "help.log")
        print(f"{Path(program).name} --help: {seconds:.2f} s")
    columns = [*"123456", "rerun", "transcribe", "score", "audio s/s"]
    print("\n| model | method | corpus | length |", *(f"{name} |" for name in columns))
    print("|---" * len(Run._fields) + "|--:" * len(columns) + "|")
    for number in args.runs:
        cells = measure(RUNS[number], clips, args.lang, scratch / str(number))
        print("|", *(f"{cell} |" for cell in [*RUNS[number], *cells]), flush=True)


if __name__ == "__main__":
    main()
