"""Training steps beside a tuned Trainer, with random weights at the real sizes, on a GPU or a CPU.

It downloads nothing, and needs only torch, transformers, peft and accelerate. asrtune's side is its
own forward pass and update. The Trainer has fused AdamW, no checkpointing, and pre-packed windows
whose features are ready. Each is tried at several batch sizes.

The share of peak counts the matrix products that the stock model needs for a step, against the
rate of one large product on this device, or against --peak_tflops.
"""

import argparse
import gc
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple

import peft
import torch
import transformers
from accelerate.state import AcceleratorState
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "local"))

from asrtune.decoding.device import compute_dtype, start_accelerator
from asrtune.models.lora import add_adapters, halve_frozen
from asrtune.training.updater import Updater
from synthetic import MODELS, PACKED_SECONDS, Synthetic

_WARM_STEPS = 2
_LORA: Any = SimpleNamespace(rank=16, alpha=32, dropout=0)


class Timing(NamedTuple):
    seconds: float  # of a step
    start_seconds: float  # of the warm-up steps, in which compiling falls
    audio_seconds: float  # in a step


class Learner(nn.Module):
    """What `Updater` asks of a model."""

    activation_checkpointing = False

    def __init__(self, kind: Synthetic, network: Any) -> None:
        super().__init__()
        self.network = network
        self.loss, self.in_fixed_shapes = kind.passes(network)

    def forward(self, inputs: Any) -> Any:
        return self.loss(inputs)

    def peak_lr(self, config: Any) -> float:
        return 1e-5

    def fresh_parameters(self) -> list[nn.Parameter]:
        return []


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def stock_model(kind: Synthetic, method: str, device: Any, attention: str) -> Any:
    """With PEFT's own adapters, tuned so that they cast no input to fp32."""
    with torch.device(device):
        network = kind.network(attn_implementation=attention)
        if method == "lora":
            targets = kind.lora_targets(network)
            adapters = peft.LoraConfig(r=_LORA.rank, lora_alpha=_LORA.alpha, target_modules=targets)
            peft.inject_adapter_in_model(adapters, network)
    for module in network.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.cast_input_dtype_enabled = False
    return network


def asrtune(args: argparse.Namespace, kind: Synthetic, method: str, batch: int, how: str) -> Timing:
    accelerator = start_accelerator(torch.cuda.is_available(), args.precision)
    with torch.device(accelerator.device):
        network = kind.network()
        if method == "lora":
            add_adapters(network, _LORA, kind.lora_targets(network))
    if accelerator.device.type == "cuda":
        halve_frozen(network, compute_dtype(accelerator))
    config: Any = SimpleNamespace(
        max_grad_norm=1.0, shard_optimizer=False, compile=how == "compiled",
        cuda_graphs="graphs" in how, betas=(0.9, 0.98), epsilon=1e-6, weight_decay=0.01,
    )  # fmt: skip
    model: Any = Learner(kind, network)
    updater, marks = Updater(model, accelerator, config), [now()]
    inputs, audio_seconds = kind.inputs(network, batch, short_clips="clips" in how)
    passes: Any = [SimpleNamespace(inputs=inputs, targets=1000)]
    for count in (_WARM_STEPS, args.steps):
        for _ in range(count):
            updater.step(passes, 1e-5)
        marks.append(now())
    return Timing((marks[2] - marks[1]) / args.steps, marks[1] - marks[0], audio_seconds)


def trainer(args: argparse.Namespace, kind: Synthetic, method: str, batch: int, how: str) -> Timing:
    accelerator = start_accelerator(torch.cuda.is_available(), args.precision)
    precision, device, marks = accelerator.mixed_precision, accelerator.device, [now()]
    AcceleratorState._reset_state(reset_partial_state=True)
    torch.backends.cuda.enable_cudnn_sdp(True)  # which suits its one shape

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
            if state.global_step in (_WARM_STEPS, state.max_steps):
                marks.append(now())

    with TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch, per_device_train_batch_size=batch, max_steps=_WARM_STEPS + args.steps,
            optim="adamw_torch_fused", bf16=precision == "bf16", fp16=precision == "fp16",
            use_cpu=device.type == "cpu", dataloader_pin_memory=device.type == "cuda",
            save_strategy="no", logging_strategy="no", logging_nan_inf_filter=False,
            disable_tqdm=True, report_to="none", remove_unused_columns=False,
            torch_compile=how == "compiled",
        )  # fmt: skip
        arguments._n_gpu = min(arguments.n_gpu, 1)
        network = stock_model(kind, method, device, how.replace("compiled", "sdpa"))
        examples = [kind.example()] * (batch * arguments.max_steps)
        stock = transformers.Trainer(network, arguments, train_dataset=examples, callbacks=[Clock])
        stock.remove_callback(transformers.PrinterCallback)
        stock.train()
    return Timing((marks[2] - marks[1]) / args.steps, marks[1] - marks[0], batch * PACKED_SECONDS)


def flops_per_window(kind: Synthetic, method: str) -> int:
    network, counter = stock_model(kind, method, "meta", "eager"), FlopCounterMode(display=False)
    with counter:
        kind.stock_logits(network).sum().backward()
    return counter.get_total_flops()


def add_peak_options(parser: argparse.ArgumentParser) -> None:
    add, size = parser.add_argument, 8192 if torch.cuda.is_available() else 2048
    add("--peak_tflops", type=float, help="from the data sheet: 989 for an H100 SXM in bf16")
    add("--matmul_size", type=int, default=size, help="of the product that measures it otherwise")


def peak_rate(args: argparse.Namespace, precision: str = "auto") -> float:
    """Print the rate of one large product. Returns that, or the one that the options give."""
    accelerator, size = start_accelerator(torch.cuda.is_available(), precision), args.matmul_size
    x = torch.randn(size, size, dtype=compute_dtype(accelerator), device=accelerator.device)
    rates = []
    for _ in range(20):
        started = now()
        nn.functional.linear(x, x)
        rates.append(2 * size**3 / (now() - started))
    name = torch.cuda.get_device_name() if x.is_cuda else f"CPU, {torch.get_num_threads()} threads"
    print(f"{name}: {max(rates) / 1e12:.3f} TFLOP/s in {x.dtype}")
    return float(args.peak_tflops * 1e12 if args.peak_tflops else max(rates))


def attempt(run: Callable[..., Timing], *arguments: Any) -> tuple[Timing | None, str]:
    """With its peak memory, which is known only on a GPU."""
    AcceleratorState._reset_state(reset_partial_state=True)
    gc.collect()
    if not torch.cuda.is_available():
        return run(*arguments), ""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    try:
        return run(*arguments), f"{torch.cuda.max_memory_allocated() / 1e9:.1f}"
    except torch.OutOfMemoryError:
        return None, ""


def compare(args: argparse.Namespace, name: str, method: str, peak: float) -> None:
    kind, best = MODELS[name], 0.0
    flops = flops_per_window(kind, method)
    ways = [(trainer, how) for how in args.attention]
    ways += [(asrtune, "full windows")]
    ways += [(asrtune, "3.5 s clips")] * kind.has_window
    if kind.has_window and torch.cuda.is_available():
        ways += [(asrtune, "full windows, graphs"), (asrtune, "3.5 s clips, graphs")]
    # The Trainer compiles a whole model, which may take minutes, so that comes last.
    ways += [(asrtune, "compiled"), (trainer, "compiled")] * (args.compile and kind.has_window)
    for run, how in ways:
        for batch in args.batches:
            timing, memory = attempt(run, args, kind, method, batch, how)
            if not timing:
                print(f"| {name} | {method} | {run.__name__}, {how} | {batch} | out of memory |")
                break
            rate = timing.audio_seconds / timing.seconds
            share = "" if "clips" in how else f"{flops * batch / timing.seconds / peak:.0%}"
            best = max(best, rate) if run is trainer else best
            lead = f"{rate / best:.2f}x" if best and run is asrtune else ""
            cells = [name, method, f"{run.__name__}, {how}", batch, f"{rate:.1f}", lead, memory]
            print(
                "|", *(f"{c} |" for c in [*cells, share, f"{timing.start_seconds:.0f}"]), flush=True
            )


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    real = ["whisper-small", "whisper-large-v3", "whisper-large-v3-turbo", "granite"]
    add("--models", nargs="+", choices=MODELS, default=real if on_gpu else ["whisper-tiny"])
    add("--methods", nargs="+", choices=("lora", "full"), default=["lora", "full"])
    add("--batches", nargs="+", type=int, default=[1, 8, 32] if on_gpu else [1, 4], help="windows")
    add("--attention", nargs="+", default=["sdpa"] if on_gpu else ["sdpa", "eager"])
    add("--steps", type=int, default=5)
    add("--precision", default="auto", choices=("auto", "bf16", "fp16", "fp32"))
    add("--compile", action="store_true", help="also time both tools with torch.compile")
    add_peak_options(parser)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    peak = peak_rate(args, args.precision)
    print("\n| model | method | tool | batch | audio s/s | lead | peak GB | of peak | start, s |")
    print("|---|---|---|--:|--:|--:|--:|--:|--:|")
    for name in args.models:
        for method in args.methods:
            compare(args, name, method, peak)


if __name__ == "__main__":
    main()
