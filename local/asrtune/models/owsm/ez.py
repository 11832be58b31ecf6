"""Train with ESPnet's own trainer (`engine: espnetez`), on asrtune's model and clips."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationError

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.errors import UserError
from asrtune.layering import merge
from asrtune.models.engine import Clips, EngineInputs, Outcome
from asrtune.models.owsm.encoder import OwsmAsrModel
from asrtune.models.owsm.espnet import espnetez
from asrtune.models.window import Window

_CRITERION = ["valid", "loss", "min"]
_FIXED = ("best_model_criterion", "output_dir", "ngpu", "use_adapter")


def train(inputs: EngineInputs) -> Outcome:
    model, folder = inputs.model, inputs.folder
    assert isinstance(model, OwsmAsrModel)
    if not inputs.masks:
        model.network.specaug = None
    config = _config(inputs, on_gpu=model.device.type == "cuda")
    trainer = espnetez().Trainer(
        task="s2t",
        train_config=config,
        output_dir=str(folder / "train"),
        stats_dir=str(folder / "stats"),
        train_dataset=_dataset(model.stock_example, inputs.train),
        valid_dataset=_dataset(model.stock_example, inputs.valid),
        build_model_fn=lambda args: model.network,
        required=[],  # the model is built already
    )
    with _only_weights_unpickled():
        before = _passes(folder / "train/checkpoint.pth")
        if not before:
            trainer.collect_stats()
        trainer.train()
        passes = _passes(folder / "train/checkpoint.pth")
    best = torch.load(folder / "train/valid.loss.ave.pth", "cpu", weights_only=True)
    for name, parameter in model.network.named_parameters():
        if parameter.requires_grad:  # averaging has rounded the frozen ones too
            parameter.detach().copy_(best[name])

    def steps(epochs: list[tuple[int, float]]) -> int:
        return sum(count // int(config["accum_grad"]) for count, _ in epochs)

    return Outcome(steps(passes), sum(seconds for _, seconds in passes), steps(before))


def _dataset(texts_of: Callable[[Window], dict[str, list[int]]], clips: Clips) -> Any:
    @lru_cache(maxsize=1)  # ESPnet asks for one field at a time
    def example(number: int) -> dict[str, Any]:
        window = clips[number]
        texts = texts_of(window)
        return {"speech": window.audio} | {k: np.array(v, np.int64) for k, v in texts.items()}

    class Dataset(espnetez().dataset.ESPnetEZDataset):  # type: ignore[misc]
        def __reduce__(self) -> tuple[Any, ...]:
            """Rebuild the dataset in each worker, so that it too imports ESPnet offline."""
            return _dataset, (texts_of, clips)

    fields = {name: lambda n, name=name: example(n)[name] for name in example(0)}
    return Dataset(range(len(clips)), fields)


def _config(inputs: EngineInputs, on_gpu: bool) -> dict[str, Any]:
    """Build ESPnet's config from its defaults, then the run's settings, then `engine_conf`."""
    config, per_epoch = inputs.config, inputs.steps_per_epoch
    passes = math.ceil(inputs.seconds_per_step / inputs.seconds_per_pass)
    seconds = inputs.seconds_per_step / passes
    ours = {
        "seed": config.seed,
        "max_epoch": math.ceil(inputs.steps / per_epoch),
        "num_iters_per_epoch": passes * min(inputs.steps, per_epoch),
        "batch_type": "numel",
        "batch_bins": round(seconds * SAMPLE_RATE) - 1,  # ESPnet ends a batch once it exceeds this
        "batch_size": 1,  # in collect_stats
        "accum_grad": passes,
        "optim": "adamw",
        "optim_conf": {
            "lr": inputs.model.peak_lr(config),
            "betas": config.betas,
            "eps": config.epsilon,
            "weight_decay": config.weight_decay,
        },
        "scheduler": "warmuplr",
        "scheduler_conf": {"warmup_steps": max(inputs.warmup_steps, 1)},
        "grad_clip": config.max_grad_norm,
        "best_model_criterion": [_CRITERION],
        "keep_nbest_models": config.keep_best,
        "early_stopping_criterion": _CRITERION,
        "patience": config.patience or None,
        "ngpu": int(on_gpu),
        "use_amp": on_gpu and config.precision != "fp32",
        "num_workers": config.workers or 0,
        "resume": True,
        "allow_variable_data_keys": True,  # for OWSM-CTC's prefix
        "num_att_plot": 0,
        "use_matplotlib": False,
    }
    given = checked_conf(config.engine_conf)
    for kind in ("optim", "scheduler"):  # another optimiser or scheduler takes other settings
        if given.get(kind, ours[kind]) != ours[kind]:
            ours[f"{kind}_conf"] = {"lr": inputs.model.peak_lr(config)} if kind == "optim" else {}
    return dict(merge(_defaults() | ours, given))


def checked_conf(conf: Mapping[str, Any]) -> dict[str, Any]:
    """Return `engine_conf` with each value in the type of ESPnet's default. ESPnet checks none."""
    defaults = _defaults()
    for key in conf:
        if key not in defaults or key in _FIXED:
            raise UserError(f"engine_conf.{key} is no setting that ESPnet's trainer can take.")
    return {key: _typed(key, value, defaults[key]) for key, value in conf.items()}


def _typed(key: str, value: Any, default: Any) -> Any:
    """Convert YAML text such as `false` or `1e-8` to the default's type, or else infer a type."""
    if isinstance(value, dict):
        known = default if isinstance(default, dict) else {}
        return {k: _typed(f"{key}.{k}", item, known.get(k)) for k, item in value.items()}
    if isinstance(value, list):
        return [_typed(key, item, None) for item in value]
    if isinstance(default, bool | int | float) and value is not None:
        try:
            return TypeAdapter(type(default)).validate_python(value)
        except ValidationError as error:
            raise UserError(f"engine_conf.{key}: {error.errors()[0]['msg']}") from None
    for kind in (float, bool) if isinstance(value, str) and not isinstance(default, str) else ():
        with suppress(ValidationError):
            return TypeAdapter(kind).validate_python(value)
    return value


def _defaults() -> dict[str, Any]:
    return dict(espnetez().get_ez_task("s2t").get_default_config())


@contextmanager
def _only_weights_unpickled() -> Iterator[None]:
    """Force weights-only loading, since ESPnet would unpickle anything when it resumes."""
    numbers = [np.dtype, np.dtypes.Float64DType, np.float64(0).__reduce__()[0]]
    with (
        patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"),
        torch.serialization.safe_globals([timedelta, *numbers]),  # type: ignore[list-item]
    ):
        yield


def _passes(checkpoint: Path) -> list[tuple[int, float]]:
    """Return the number of batches and the training seconds of each finished epoch."""
    if not checkpoint.exists():
        return []
    epochs = torch.load(checkpoint, "cpu", weights_only=True, mmap=True)["reporter"]["stats"]
    totals = [0, *(epoch["train"]["total_count"] for epoch in epochs.values())]
    times = [epoch["train"]["time"].total_seconds() for epoch in epochs.values()]
    return list(zip(np.diff(totals).tolist(), times, strict=True))
