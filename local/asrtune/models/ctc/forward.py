"""Logits for several clips at once, each as the stock model gives them for that clip alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import ctc_loss, pad
from torch.nn.utils.rnn import pad_sequence

_WAVEFORM = {"hubert", "unispeech", "unispeech-sat", "wav2vec2", "wavlm"}
_GRANITE = "granite_speech5_ctc"
_MASKED_THROUGHOUT = {*_WAVEFORM, _GRANITE, "wav2vec2-bert"}
_MIN_FILL = 0.8  # of the longest clip in its group


class Group(NamedTuple):
    """Clips of about one length."""

    features: Tensor  # (clips, inputs, ...)
    mask: Tensor  # (clips, inputs)
    lengths: list[int]  # in inputs
    frames: list[int]


class Part(NamedTuple):
    group: Group
    targets: Tensor  # of all its clips, end to end
    target_lengths: list[int]


def output_frames(network: Any, inputs: Sequence[int]) -> list[int]:
    count = getattr(network, "_get_feat_extract_output_lengths", None)
    count = count or network._get_subsampling_output_length
    return [int(frames) for frames in count(torch.tensor(inputs)).tolist()]


def layers_of(network: Any) -> nn.ModuleList:
    stacks = (m for name, m in network.named_modules() if name.endswith((".layers", ".layer")))
    lists = (stack for stack in stacks if isinstance(stack, nn.ModuleList))
    return next(stack for stack in lists if any(isinstance(m, nn.Linear) for m in stack.modules()))


def ignores_padding(config: Any) -> bool:
    """In other architectures it leaks through a convolution, so their clips are decoded singly."""
    leaks = getattr(config, "add_adapter", False) or getattr(config, "conv_pos_batch_norm", False)
    return config.model_type in _MASKED_THROUGHOUT and not leaks


def by_length(lengths: Sequence[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    for n in sorted(range(len(lengths)), key=lambda n: -lengths[n]):
        if not groups or lengths[n] < _MIN_FILL * lengths[groups[-1][0]]:
            groups.append([])
        groups[-1].append(n)
    return groups


def make_group(network: Any, clips: Sequence[tuple[Tensor, int]]) -> Group:
    """From each clip's features, and how many of them count."""
    features, lengths = pad_sequence([f for f, _ in clips], batch_first=True), [n for _, n in clips]
    mask = torch.arange(features.shape[1]) < torch.tensor(lengths)[:, None]
    return Group(features, mask.long(), lengths, output_frames(network, lengths))


def loss(network: Any, parts: Sequence[Part], blank: int, per_token: bool) -> Tensor:
    """The sum over clips; with `per_token`, of each one's mean."""
    total = []
    for group, targets, lengths in parts:
        scores = logits(network, group).float().log_softmax(-1).transpose(0, 1)
        # No zero_infinity: stage 2 leaves out what cannot be aligned, so none may be hidden.
        frames, counts = torch.tensor(group.frames), torch.tensor(lengths)
        losses = ctc_loss(scores, targets, frames, counts, blank, reduction="none")
        total.append(losses / counts.to(losses.device).clamp(min=1) if per_token else losses)
    return torch.cat(total).sum()


def logits(network: Any, group: Group) -> Tensor:
    config = network.config
    if network.training and hasattr(config, "mask_time_length"):
        group = _long_enough_to_mask(group, config.mask_time_length)
    if config.model_type in _WAVEFORM and ignores_padding(config):
        return _waveform_logits(network, group)
    result: Tensor = network(group.features, attention_mask=group.mask).logits
    return result


def trim_attention_blocks(network: Any) -> None:
    """Granite's attention pads each clip to a block of 10 s. A shorter one gives equal values."""
    if network.config.model_type != _GRANITE:
        return
    block = network.config.encoder_config.context_size

    def trim(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        module.context_size = size = min(block, kwargs["hidden_states"].shape[1])
        return args, kwargs | {"position_embeddings": kwargs["position_embeddings"][:size, :size]}

    for layer in layers_of(network):
        layer.get_submodule("self_attn").register_forward_pre_hook(trim, with_kwargs=True)


def _long_enough_to_mask(group: Group, mask_frames: int) -> Group:
    """The stock masking fails on a batch with fewer frames than one mask has."""
    if max(group.frames) > mask_frames:
        return group
    inputs = group.features.shape[1] * (mask_frames + 1) // max(*group.frames, 1) + 1
    more = inputs - group.features.shape[1]
    features = pad(group.features.movedim(1, -1), (0, more)).movedim(-1, 1)
    return group._replace(features=features, mask=pad(group.mask, (0, more)))


def _waveform_logits(network: Any, group: Group) -> Tensor:
    """The convolutions hear each clip alone, since a group norm would count the padding."""
    base, longest = network.base_model, output_frames(network, [group.features.shape[1]])[0]
    clips = zip(group.features, group.lengths, strict=True)
    convolved = [base.feature_extractor(audio[None, :length])[0].T for audio, length in clips]
    x = pad(pad_sequence(convolved, batch_first=True), (0, 0, 0, longest - max(group.frames)))
    mask = (torch.arange(longest) < torch.tensor(group.frames)[:, None]).to(x.device)
    x = base.feature_projection(x)
    x = base._mask_hidden_states(x[0] if isinstance(x, tuple) else x, attention_mask=mask)
    x = base.encoder(x, attention_mask=None if min(group.frames) == longest else mask)[0]
    result: Tensor = network.lm_head(network.dropout(x))
    return result
