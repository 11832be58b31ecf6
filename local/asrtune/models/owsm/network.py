"""Build, load and save ESPnet's model for an OWSM checkpoint, and write feature statistics."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.datadir import Utterance
from asrtune.errors import UserError
from asrtune.files import atomically
from asrtune.models.owsm.checkpoint import Checkpoint
from asrtune.models.owsm.config import Settings
from asrtune.models.owsm.espnet import stock_class

_PROJECTION = re.compile(r"^encoder\.embed\.out\.(0\.)?")
_MIN_SAMPLES = SAMPLE_RATE // 16  # enough for the STFT's reflection padding


def load(checkpoint: Checkpoint, settings: Settings) -> Any:
    """Load the network strictly. ESPnet's own loading would leave a missing weight random."""
    path = checkpoint.weights
    try:
        network = _build(checkpoint, settings)
    except (TypeError, ValueError, AssertionError) as error:
        raise UserError(f"ESPnet cannot build the model of {path}: {error}") from None
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
        weights = weights.get("module", weights)  # as DeepSpeed nests them
        missing, unexpected = network.load_state_dict(renamed(weights, network), strict=False)
    except (RuntimeError, EOFError, pickle.UnpicklingError, AttributeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{path} is damaged, or more than this model's weights: {cause}") from None
    if unexpected:
        raise UserError(
            f"{path} has weights that its model lacks, such as {unexpected[0]}. "
            "If they are an adapter's, merge it first."
        )
    if missing := [name for name in missing if name in dict(network.named_parameters())]:
        raise UserError(f"{path} lacks {len(missing)} weights, such as {missing[0]}.")
    return network.float()  # the feature statistics come as float64


def renamed(weights: dict[str, Any], network: Any) -> dict[str, Any]:
    """Rename weights to match `network`. Later ESPnet releases call `conv2d`'s `out.0` `out`."""
    is_numbered = isinstance(network.encoder.embed.out, torch.nn.Sequential)
    prefix = "encoder.embed.out.0." if is_numbered else "encoder.embed.out."
    return {_PROJECTION.sub(prefix, name): value for name, value in weights.items()}


def save(network: Any, checkpoint: Checkpoint, folder: Path) -> None:
    weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    torch.save(weights, checkpoint.copy_without_weights(folder))


def front_end(checkpoint: Checkpoint) -> Any:
    return stock_class("DefaultFrontend")(**checkpoint.conf("frontend"))


def _build(checkpoint: Checkpoint, settings: Settings) -> Any:
    conf, size = checkpoint.conf, len(checkpoint.tokens)
    rate, attention_rate = float(settings.dropout), float(settings.attention_dropout)
    shared = {"use_flash_attn": False, "dropout_rate": rate, "positional_dropout_rate": rate}
    encoding = shared | {"attention_dropout_rate": attention_rate}
    kind = "EBranchformerEncoder" if checkpoint.has_decoder else "EBranchformerCTCEncoder"
    encoder = stock_class(kind)(checkpoint.bins, **conf("encoder") | encoding)
    statistics = {"stats_file": checkpoint.statistics}
    parts = {
        "vocab_size": size,
        "token_list": checkpoint.tokens,
        "frontend": front_end(checkpoint),
        "specaug": stock_class("SpecAug")(**conf("specaug")) if conf("specaug") else None,
        "normalize": stock_class("GlobalMVN")(**conf("normalize") | statistics),
        "encoder": encoder,
        "ctc": stock_class("CTC")(size, encoder.output_size(), **conf("ctc")),
    }
    if not checkpoint.has_decoder:
        if settings.ctc_weight:
            raise UserError("model_conf.ctc_weight: OWSM-CTC has no other loss to weigh against.")
        prompts = conf("promptencoder") | encoding | {"input_layer": None}
        width = prompts["output_size"]
        parts["prompt_encoder"] = stock_class("TransformerEncoder")(width, **prompts)
        return stock_class("ESPnetS2TCTCModel")(**parts, **conf("model"))
    decoding = shared | {f"{of}_attention_dropout_rate": attention_rate for of in ("self", "src")}
    decoder = stock_class("TransformerDecoder")(
        size, encoder.output_size(), **conf("decoder") | decoding
    )
    weight = {"ctc_weight": settings.ctc_weight} if settings.ctc_weight else {}
    parts |= {"decoder": decoder, "preencoder": None, "postencoder": None}
    return stock_class("ESPnetS2TModel")(**parts, **conf("model") | weight)


@torch.inference_mode()
def write_statistics(checkpoint: Checkpoint, clips: Sequence[Utterance], folder: Path) -> None:
    log_mel, count = front_end(checkpoint), 0
    total, squares = np.zeros(checkpoint.bins), np.zeros(checkpoint.bins)
    for clip in clips:
        wave = clip.load()
        audio = torch.from_numpy(np.pad(wave, (0, max(_MIN_SAMPLES - len(wave), 0))))
        features = log_mel(audio[None], torch.tensor([len(audio)]))[0][0].double().numpy()
        count += len(features)
        total += features.sum(0)
        squares += np.square(features).sum(0)
    with atomically(folder / "feats_stats.npz") as partial, open(partial, "wb") as file:
        np.savez(file, count=count, sum=total, sum_square=squares)
