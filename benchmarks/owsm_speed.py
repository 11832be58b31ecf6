"""OWSM at the base model's size, with random weights: asrtune beside ESPnet, on the same clips."""

import argparse
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np

import owsm_models
from asrtune.config import DecodeConfig
from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.datadir import Utterance, fixed_sample
from asrtune.decoding.batching import decode_clips
from asrtune.decoding.device import start_accelerator
from asrtune.decoding.torch_runtime import TorchRuntime
from asrtune.experiment.definition import Experiment
from asrtune.experiment.options import configure
from asrtune.models.engine import Clips
from asrtune.models.owsm.model import OwsmWithDecoder
from asrtune.models.window import Padding, Window
from asrtune.training import memory
from asrtune.training.engine_inputs import assign
from asrtune.training.examples import Example, Examples
from asrtune.training.loader import StepDataset
from asrtune.training.sampler import WindowSampler
from asrtune.training.schedule import Schedule
from asrtune.training.updater import Updater
from asrtune.training.weights import make_trainable
from commands import ROOT, timed

_TOKENS = 20  # that every transcript has


class Unpadded:
    """Clips at their own lengths, as ESPnet-EZ's tutorial gives them."""

    def __init__(self, clips: Clips) -> None:
        self._clips = clips

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, number: int) -> Window:
        window = self._clips[number]
        return window._replace(audio=window.audio[: round(window.segments[0].end * SAMPLE_RATE)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--lang", default="cs")
    parser.add_argument("--kind", choices=("v3.1", "v4"), default="v3.1")
    parser.add_argument("--train_clips", type=int, default=60)
    parser.add_argument("--decoded_clips", type=int, default=20, help="among those")
    parser.add_argument("--steps", type=int, default=20, help="in the one epoch")
    parser.add_argument("--only", choices=("training", "decoding"))
    args = parser.parse_args()
    experiment = _prepared(args)
    if args.only != "decoding":
        _training(experiment, args.steps)
    if args.only != "training":
        _decoding(experiment, fixed_sample(experiment.utterances("train"), args.decoded_clips))


def _prepared(args: argparse.Namespace) -> Experiment:
    workdir = args.workdir.resolve()
    workdir.mkdir(parents=True, exist_ok=True)
    options = [f"data={args.data}", f"lang={args.lang}", f"workdir={workdir}"]
    options += [f"max_train_clips={args.train_clips}", "max_eval_clips=20"]
    stage_1 = [ROOT / "run.sh", "--stop_stage=1", *(f"--{option}" for option in options)]
    timed(stage_1, workdir / "prepare.log")
    clips = configure(ROOT, options).utterances("train")
    if not (model := workdir / args.kind).exists():
        audio = np.concatenate([u.load() for u in clips[:20]])
        owsm_models.make(args.kind, model, [u.text for u in clips], audio, owsm_models.BASE)
    return configure(ROOT, [*options, f"model={model}", "set=epochs=1", "set=keep_best=1"])


def _load(experiment: Experiment) -> OwsmWithDecoder:
    model = experiment.family.load_model(experiment.source.folder, {})
    assert isinstance(model, OwsmWithDecoder)
    return model.to(start_accelerator(experiment.ngpu > 0).device)


def _training(experiment: Experiment, steps: int) -> None:
    """One epoch of LoRA. The time is that of the steps, their loading of audio included."""
    clips, accelerator = experiment.utterances("train"), start_accelerator(experiment.ngpu > 0)
    audio = sum(u.seconds for u in clips)
    config = experiment.train.model_copy(update={"batch_seconds": audio / steps})
    schedule = Schedule.for_corpus(config, audio, len(clips), 0)

    def seconds_of(tool: str) -> float:
        model = _load(experiment)
        make_trainable(model, config)
        examples = Examples.of(
            Example(u, model.target_encoder.measure(u.text, u.lang).needed) for u in clips
        )
        per_pass = memory.fit_memory(model, accelerator, config, experiment.lang)
        if tool == "asrtune":
            planned = StepDataset(
                WindowSampler(examples, model.target_encoder, config, schedule), model, per_pass
            )
            updater = Updater(model, accelerator, config)
            return _seconds(lambda: [updater.step(planned[n], 1e-4) for n in range(steps)])
        folder = experiment.workdir / f"engine-{time.time_ns()}"
        job = assign(model, examples, clips[:1], config, schedule, per_pass, folder)
        if tool == "espnetez, unpadded":
            by_clips = {"batch_type": "sorted", "batch_size": len(clips) // steps, "accum_grad": 1}
            by_clips |= {"num_iters_per_epoch": steps}
            batching = config.model_copy(update={"engine_conf": by_clips})
            job = job._replace(train=Unpadded(job.train), config=batching)
        return experiment.family.load_engine("espnetez")(job).step_seconds

    tools = ("asrtune", "espnetez, 30 s", "espnetez, unpadded")
    _report(f"training, {steps} steps", {tool: seconds_of(tool) for tool in tools}, audio)


def _decoding(experiment: Experiment, clips: Sequence[Utterance]) -> None:
    """Random weights never end a text, so both tools are stopped at the same length."""
    model = _load(experiment)
    accelerator, target_encoder = start_accelerator(experiment.ngpu > 0), model.target_encoder
    target_encoder.max_positions = len(target_encoder.prefix(experiment.lang)) + _TOKENS
    for beam_size in (1, 5):
        runtime = TorchRuntime(model, accelerator, DecodeConfig(beam_size=beam_size))
        stock = owsm_models.stock(
            experiment.source.folder,
            lang_sym=f"<{target_encoder.languages.code(experiment.lang)}>",
            beam_size=beam_size,
            maxlenratio=-float(_TOKENS),
            device=accelerator.device.type,
        )
        fits: tuple[Padding, ...] = ("short", "full")
        times = {
            f"asrtune, {fit} windows": _seconds(partial(list, decode_clips(runtime, clips, fit)))
            for fit in fits
        }
        times["Speech2Text"] = _seconds(partial(_one_by_one, stock, clips))
        _report(f"decoding, beam {beam_size}", times, sum(u.seconds for u in clips))


def _one_by_one(stock: Callable[..., object], clips: Sequence[Utterance]) -> list[object]:
    return [stock(u.load()) for u in clips]


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    with redirect_stdout(None):
        work()
    return time.perf_counter() - started


def _report(title: str, seconds: dict[str, float], audio: float) -> None:
    print(f"{title}, on {audio:.0f} s of audio:")
    for name, taken in seconds.items():
        print(f"  {name}: {taken:.1f} s ({taken / next(iter(seconds.values())):.1f}x)")


if __name__ == "__main__":
    main()
