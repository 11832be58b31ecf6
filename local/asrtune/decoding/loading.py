"""Loading a model by name or folder into a `Pipeline`, in the fastest runtime that suits it."""

import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from asrtune.config import DecodeConfig
from asrtune.contents import user_cache
from asrtune.decoding.pipeline import Pipeline
from asrtune.errors import UserError
from asrtune.files import atomically, digest, remove
from asrtune.jobs.resources import NO_DRIVER, visible_gpus, why_no_gpu
from asrtune.language import standard_code
from asrtune.layering import build
from asrtune.models.metadata import ModelMetadata
from asrtune.models.registry import family_of
from asrtune.models.resolving import model_named, resolve_model
from asrtune.models.runtime import FastPath, Precision, Runtime
from asrtune.models.source import ModelSource

if TYPE_CHECKING:
    from asrtune.decoding.torch_runtime import TorchRuntime


def load(
    model: str | Path,
    lang: str | None = None,
    *,
    beam_size: int | None = None,
    window: Literal["short", "full"] | None = None,
    precision: Precision | None = None,
    device: Literal["cpu", "cuda"] | None = None,
) -> Pipeline:
    """Load a `Pipeline` from a hub name, or from the folder of a model, export or experiment.

    Options that are left out are chosen from the hardware and a tuned model's validation results.
    """
    source = resolve_model(model_named(model, Path()), user_cache())
    family, metadata = family_of(source), ModelMetadata.read(source.folder)
    lang = standard_code(lang) if lang else metadata.only_language
    conf = decoding_conf(source, lang)
    beam_size = family.beam_size if beam_size is None else beam_size
    config = build(DecodeConfig, [("options", {"beam_size": beam_size})])
    if config.search.keys() - family.decoding_keys(source.folder):
        raise UserError(f"{source.name} is decoded greedily. Leave out the beam size.")

    fast = family.fast_path
    is_converted = bool(fast and fast.is_converted(source.folder))
    on_gpu = device == "cuda" or (not device and not is_converted and bool(visible_gpus()))
    if not (on_gpu or device or is_converted) and (reason := why_no_gpu()) != NO_DRIVER:
        print(f"Decoding on the CPU, since {reason}.", file=sys.stderr)
    if on_gpu and is_converted:
        raise UserError(
            f"{source.name} is decoded on a CPU. For a GPU, name the model's own folder."
        )
    runtime: Runtime
    if fast and not on_gpu:
        runtime = load_fast_runtime(source, conf, config, precision, user_cache())
    elif precision == "int8":
        raise UserError("int8 is for Whisper on a CPU. Leave out the precision.")
    else:
        source.fetch_weights(family.extra_weights(conf))
        runtime = load_torch_runtime(source, conf, config, on_gpu, precision or "auto")
        runtime.memory_remedy = "--device cpu"
    validated = metadata.short_window_seconds if lang in metadata.languages else 0
    return Pipeline(runtime, lang, {"short": math.inf, "full": 0, None: validated}[window])


def load_torch_runtime(
    source: ModelSource,
    model_conf: Mapping[str, Any],
    config: DecodeConfig,
    on_gpu: bool,
    precision: str,
    vocabulary: Path | None = None,
) -> "TorchRuntime":
    """Load a model onto its device. Only this imports torch, so a job with no work ends at once."""
    from asrtune.decoding.device import place
    from asrtune.decoding.torch_runtime import TorchRuntime

    setup = place(on_gpu, precision)
    model = family_of(source).load_model(source.folder, model_conf, vocabulary)
    return TorchRuntime(model.to(setup.device), setup, config)


def load_fast_runtime(
    source: ModelSource,
    model_conf: Mapping[str, Any],
    config: DecodeConfig,
    precision: Precision | None,
    cache: Path,
) -> Runtime:
    """Load a model in its family's CPU runtime. The model is converted once, into `cache`."""
    fast = family_of(source).fast_path
    assert fast
    folder = source.folder if fast.is_converted(source.folder) else _converted(source, fast, cache)
    precision = precision or ModelMetadata.read(folder).precision
    return fast.load(folder, model_conf, config.beam_size, precision)


def decoding_conf(source: ModelSource, lang: str) -> dict[str, Any]:
    """Return the `model_conf` with which a model, tuned or not, decodes a language."""
    metadata = ModelMetadata.read(source.folder)
    conf = metadata.model_conf if lang in metadata.languages else {}
    return conf | (family_of(source).default_conf(source.folder, lang) if lang else {})


def _converted(source: ModelSource, fast: FastPath, cache: Path) -> Path:
    """Return the experiment's export if it is of this model, else a cached, converted copy."""
    exported = source.folder.parent / "export" / fast.format
    if ModelMetadata.read(exported).converted_from == source.revision:
        return exported
    folder = cache / fast.format / digest(source.name) / source.revision
    if not folder.exists():
        family_of(source).load_target_encoder(source.folder, {})  # reports any missing files
        source.fetch_weights()
        print(f"Converting {source.name} once, into {folder}", file=sys.stderr)
        for older in set(folder.parent.glob("[!.]*")) - {folder}:  # another process may be done
            remove(older)
        try:
            with atomically(folder) as partial:
                fast.convert(source.folder, partial)
        except OSError:
            if not folder.exists():  # otherwise another process converted it first
                raise
    return folder
