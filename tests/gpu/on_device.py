"""Helpers for the tests in this folder, which need a CUDA device, real or pretended."""

import numpy as np

from asrtune.config import LoraConfig, TrainConfig
from asrtune.corpus.audio import padded
from asrtune.decoding.device import compute_dtype, start_accelerator
from asrtune.models.lora import halve_frozen
from asrtune.models.registry import family_of
from asrtune.models.source import ModelSource
from asrtune.models.window import TrainSegment, Window
from asrtune.training.updater import Updater
from asrtune.training.weights import make_trainable
from helpers import speech


def load(folder):
    return family_of(ModelSource.resolve(str(folder))).load_model(folder, {})


def ready_to_train(model, method="lora", precision="auto", use_gpu=True, **settings):
    """Sets a model up as stage 3 does, and returns its accelerator and its updater."""
    accelerator = start_accelerator(use_gpu, precision)
    config = TrainConfig(lora=LoraConfig() if method == "lora" else None, **settings)
    make_trainable(model, config)  # on the CPU, so that both devices draw the same adapters
    model.to(accelerator.device)
    halve_frozen(model.network, compute_dtype(accelerator))
    return accelerator, Updater(model, accelerator, config)


def clips(*lengths):
    """Real speech. A length is in seconds."""
    audio = np.concatenate([speech("demo-congrats")] * 2)
    return [padded(audio[: round(seconds * 15000)], seconds) for seconds in lengths]


def windows(*lengths, **options):
    return [
        Window(audio, (TrainSegment("ciao", 0, seconds),), "it", **options)
        for audio, seconds in zip(clips(*lengths), lengths, strict=True)
    ]
