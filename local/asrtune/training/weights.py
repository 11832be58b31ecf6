"""Selects the weights to train, and reads and restores them for checkpoints."""

from collections.abc import Callable
from fnmatch import fnmatchcase

import torch
from torch import Tensor

from asrtune.config import TrainConfig
from asrtune.errors import UserError
from asrtune.models.base import AsrModel
from asrtune.models.lora import add_adapters


def make_trainable(model: AsrModel, config: TrainConfig) -> Callable[[], object]:
    """Add adapters and freeze layers. Return a function that merges the adapters back in."""
    torch.manual_seed(config.seed)
    lora = config.lora
    merge = (
        add_adapters(model.network, lora, lora.targets or model.lora_targets())
        if lora
        else lambda: None
    )
    model.prepare_trainable()
    if config.freeze_layers:
        for layer in model.lower_layers(config.freeze_layers):
            layer.requires_grad_(False)
    parameters = dict(model.network.named_parameters())
    for pattern in config.freeze:
        names = [name for name in parameters if fnmatchcase(name, pattern)]
        if not names:
            example = next(iter(parameters))
            raise UserError(f"freeze: no weight matches {pattern}. Names look like {example}.")
        for name in names:
            parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise UserError("freeze and freeze_layers leave no weight to train.")
    return merge


def changing_weights(model: AsrModel) -> dict[str, Tensor]:
    """Return what a checkpoint must hold: the trained weights, and buffers such as BatchNorm's."""
    network = model.network
    trained = {name: p.detach() for name, p in network.named_parameters() if p.requires_grad}
    stored = network.state_dict()
    return trained | {name: buffer for name, buffer in network.named_buffers() if name in stored}


def set_weights(model: AsrModel, weights: dict[str, Tensor]) -> None:
    weights = model.renamed(weights)
    for name, tensor in changing_weights(model).items():
        tensor.copy_(weights[name])
