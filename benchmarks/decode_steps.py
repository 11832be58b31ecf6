"""Decoding in torch beside transformers' batched pipeline, with whisper-small's random weights.

Both get the same 30 s windows of the demo's speech, in the same precision, and write the same
number of tokens for each. asrtune chooses its own batch, and the pipeline is tried with several.
Random weights repeat themselves, so asrtune's second try at a text that loops is turned off.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import owsm_adapt
import random_models
from asrtune.config import DecodeConfig
from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.decoding.batching import batches
from asrtune.decoding.device import compute_dtype, start_accelerator
from asrtune.decoding.torch_runtime import TorchRuntime
from asrtune.models.ops import fused
from asrtune.models.seq2seq import repetition
from asrtune.models.whisper.config import Settings
from asrtune.models.whisper.model import WhisperAsrModel
from steps import Timing, add_peak_options, attempt, now, peak_rate
from synthetic import MODELS

_WINDOW_SECONDS = 30
_PREFIX_TOKENS = 4


def timed(decode: Callable[[], object], windows: int) -> Timing:
    """The first call warms up, with the shapes of the second."""
    marks = [time.perf_counter()]
    for _ in range(2):
        decode()
        marks.append(now())
    return Timing(marks[2] - marks[1], marks[1] - marks[0], windows * _WINDOW_SECONDS)


def asrtune(folder: Path, audio: list[Wave], tokens: int, compiled: bool) -> Timing:
    accelerator = start_accelerator(torch.cuda.is_available())
    model = WhisperAsrModel(folder, Settings()).to(accelerator.device)
    model.target_encoder.max_positions = _PREFIX_TOKENS + tokens
    runtime = TorchRuntime(model, accelerator, DecodeConfig())

    def decode() -> None:
        with fused() if compiled else nullcontext():
            for batch in batches(audio, lambda _: _WINDOW_SECONDS, runtime.batch_seconds):
                runtime.transcribe(batch, "it")

    return timed(decode, len(audio))


def pipeline(folder: Path, audio: list[Wave], tokens: int, batch: int) -> Timing:
    on_gpu = torch.cuda.is_available()
    accelerator = start_accelerator(on_gpu, "auto" if on_gpu else "fp32")
    recognise = transformers.pipeline(
        "automatic-speech-recognition",
        str(folder),
        device=accelerator.device,
        dtype=compute_dtype(accelerator),
        model_kwargs={"use_kernels": False},
    )
    options: dict[str, Any] = {"num_beams": 1, "language": "it", "max_new_tokens": tokens}
    options["force_unique_generate_call"] = True  # else a random timestamp makes it decode again
    return timed(partial(recognise, audio, batch_size=batch, generate_kwargs=options), len(audio))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--windows", type=int, default=128)
    add("--tokens", type=int, default=112, help="for each window")
    add("--batches", nargs="+", type=int, default=[32, 128], help="of the pipeline")
    add("--compile", action="store_true", help="also time asrtune with its layers compiled")
    add("--toy", action="store_true", help="a model with few weights, to rehearse with")
    add_peak_options(parser)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    repetition.repeats = lambda tokens: False
    speech = np.concatenate([clip.audio for clip in owsm_adapt.demo_clips()])
    audio = list(np.resize(speech, (args.windows, _WINDOW_SECONDS * SAMPLE_RATE)))
    peak = peak_rate(args)
    kind = MODELS["whisper-toy" if args.toy else "whisper-small"]
    with torch.device("meta"):
        network = kind.network(attn_implementation="eager")
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        kind.stock_logits(network, args.tokens)

    ways: dict[str, Callable[..., Timing]] = {
        f"pipeline, batch {size}": partial(pipeline, batch=size) for size in args.batches
    }
    ways["asrtune"] = partial(asrtune, compiled=False)
    ways |= {"asrtune, compiled": partial(asrtune, compiled=True)} if args.compile else {}
    print("\n| decoding | audio s/s | lead | peak GB | of peak | start, s |")
    print("|---|--:|--:|--:|--:|--:|")
    with TemporaryDirectory() as scratch:
        folder, best = random_models.make("whisper-small", Path(scratch), args.toy), 0.0
        for name, run in ways.items():
            timing, memory = attempt(run, folder, audio, args.tokens)
            if not timing:
                print(f"| {name} | out of memory | | | | |")
                continue
            rate = timing.audio_seconds / timing.seconds
            best = max(best, rate) if name.startswith("pipeline") else best
            lead = f"{rate / best:.2f}x" if best and name.startswith("asrtune") else ""
            share = counter.get_total_flops() * args.windows / timing.seconds / peak
            cells = name, f"{rate:.1f}", lead, memory, f"{share:.1%}", f"{timing.start_seconds:.0f}"
            print("|", *(f"{cell} |" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
