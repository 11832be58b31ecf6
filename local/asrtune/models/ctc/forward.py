"""Compute the CTC `loss`, and batched `logits` that equal transformers' for each clip alone."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from asrtune.models.ctc.fbank import Fbank
from asrtune.models.ops import autocast_input, length_mask, rounded_size, upload

_WAVEFORM = {"hubert", "unispeech", "unispeech-sat", "wav2vec2", "wavlm"}
_GRANITE = "granite_speech5_ctc"
_MASKED_THROUGHOUT = {*_WAVEFORM, _GRANITE, "wav2vec2-bert"}
_CONVOLVED_TOGETHER_ON = ("cuda",)  # a CPU is faster with one clip at a time, which fits its cache
_LENGTHS_PER_OCTAVE = 16  # cuDNN and cuFFT build a plan for each length; these add 3% of padding


class Masked(NamedTuple):
    """SpecAugment masks for a tensor of shape (clips, time, channels)."""

    times: Tensor  # (clips, time, 1), which may end before the tensor's padding does
    channels: Tensor  # (clips, 1, channels)


class Group(NamedTuple):
    """A padded batch of clips of similar length."""

    features: Tensor  # (clips, inputs, ...), or the audio if the device makes the features
    samples: list[int]
    lengths: list[int]  # of each clip in `features`, without padding
    frames: list[int]  # the number of output frames of each clip
    masked_inputs: Masked | None = None
    masked_frames: Masked | None = None  # masks the encoder's input, in the wav2vec2 family


class Part(NamedTuple):
    group: Group
    targets: Tensor  # the labels of all the group's clips, concatenated
    target_lengths: list[int]


def output_frames(network: Any, inputs: Sequence[int], before_adapter: bool = False) -> list[int]:
    """Return the output frame count for each input length. Some models' adapters reduce it."""
    count = getattr(network, "_get_feat_extract_output_lengths", None)
    count = count or network._get_subsampling_output_length
    has_adapter = getattr(network.config, "add_adapter", False)
    options = {"add_adapter": False} if before_adapter and has_adapter else {}
    return [int(frames) for frames in count(torch.tensor(inputs), **options).tolist()]


def layers_of(network: Any) -> nn.ModuleList:
    stacks = (m for name, m in network.named_modules() if name.endswith((".layers", ".layer")))
    lists = (stack for stack in stacks if isinstance(stack, nn.ModuleList))
    return next(stack for stack in lists if any(isinstance(m, nn.Linear) for m in stack.modules()))


def ignores_padding(config: Any) -> bool:
    """Return whether padding has no effect. If a convolution leaks it, clips are decoded singly."""
    leaks = getattr(config, "add_adapter", False) or getattr(config, "conv_pos_batch_norm", False)
    return config.model_type in _MASKED_THROUGHOUT and not leaks


def loss(
    network: Any, parts: Sequence[Part], blank: int, per_token: bool, fbank: Fbank | None = None
) -> Tensor:
    """Return the CTC loss summed over clips. `per_token` divides each clip's by its label count."""
    # torch's CTC loss syncs the device, so every group's forward pass is launched before it.
    scores = [logits(network, p.group, fbank).log_softmax(-1, dtype=torch.float32) for p in parts]
    total = []
    for table, (group, targets, lengths) in zip(scores, parts, strict=True):
        # No zero_infinity: stage 2 drops clips that cannot be aligned, so no inf may be hidden.
        # The public function would first copy the targets to the host, to see if MIOpen takes them.
        losses, _ = torch._ctc_loss(table.transpose(0, 1), targets, group.frames, lengths, blank)
        total.append(losses / upload(lengths, losses.device).clamp(min=1) if per_token else losses)
    return torch.cat(total).sum()


def logits(network: Any, group: Group, fbank: Fbank | None = None) -> Tensor:
    """Return logits (clips, frames, vocabulary). Past a clip's `frames`, its row is padding."""
    x, config = group.features, network.config
    if x.is_cuda and ignores_padding(config):
        x = _padded_in_time(x, rounded_size(x.shape[1], _LENGTHS_PER_OCTAVE))
    x = fbank(x, group.samples) if fbank else x
    if group.masked_inputs:
        x = _apply_masks(x.view(*x.shape[:2], -1), group.masked_inputs, 0).view_as(x)
    with ExitStack() as hooks:
        if network.training and group.masked_frames:
            base = network.base_model
            hide = partial(_mask_frames, group.masked_frames, base.masked_spec_embed)
            hooks.enter_context(base.encoder.register_forward_pre_hook(hide))
        if config.model_type in _WAVEFORM and ignores_padding(config):
            return _waveform_logits(network, x, group)
        mask = length_mask(group.lengths, x.shape[1], x.device).long()
        result: Tensor = network(x, attention_mask=mask).logits
    return result


def trim_attention_blocks(network: Any) -> None:
    """Shrink Granite's 10 s attention block to the input: less padding, and equal results."""
    if network.config.model_type != _GRANITE:
        return
    block = network.config.encoder_config.context_size

    def trim(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        module.context_size = size = min(block, kwargs["hidden_states"].shape[1])
        return args, kwargs | {"position_embeddings": kwargs["position_embeddings"][:size, :size]}

    for layer in layers_of(network):
        layer.get_submodule("self_attn").register_forward_pre_hook(trim, with_kwargs=True)


def _padded_in_time(x: Tensor, length: int) -> Tensor:
    return pad(x, (0, 0) * (x.ndim - 2) + (0, length - x.shape[1]))


def _apply_masks(x: Tensor, masked: Masked, filling: Tensor | float) -> Tensor:
    """Put `filling` at the masked times, and zero in the masked channels."""
    times = _padded_in_time(masked.times, x.shape[1])
    return torch.where(times, filling, x).masked_fill(masked.channels, 0)


def _mask_frames(masked: Masked, filling: Tensor, _: nn.Module, args: Any) -> Any:
    return _apply_masks(args[0], masked, filling.to(args[0].dtype)), *args[1:]


def _waveform_logits(network: Any, audio: Tensor, group: Group) -> Tensor:
    base = network.base_model
    x = base.feature_projection(_convolved(base.feature_extractor, audio, group.lengths))
    x = _encode(network, x[0] if isinstance(x, tuple) else x, group.frames)
    result: Tensor = network.lm_head(network.dropout(x))
    return result


def _convolved(front_end: Any, audio: Tensor, samples: list[int]) -> Tensor:
    """Run the front end so that padding has no effect. Return (clips, frames, channels)."""
    if audio.device.type not in _CONVOLVED_TOGETHER_ON:
        clips = zip(audio, samples, strict=True)
        return pad_sequence([front_end(clip[None, :count])[0].T for clip, count in clips], True)
    first, *others = front_end.conv_layers
    is_group_norm = isinstance(first.layer_norm, nn.GroupNorm)
    x = _normalised_by_clip(first, audio, samples) if is_group_norm else first(audio[:, None])
    for layer in others:
        x = layer(x)
    return x.mT


def _normalised_by_clip(layer: Any, audio: Tensor, samples: list[int]) -> Tensor:
    """Run wav2vec2's first layer with a group norm that, unlike transformers', ignores padding.

    A channel is a weighted sum of ten samples, so its mean and variance over a clip follow from
    theirs. The norm then becomes a change to that clip's weights, and the layer is one matmul.
    """
    conv, norm = layer.conv, layer.layer_norm
    (width,), (stride,) = conv.kernel_size, conv.stride
    patches, weight = audio.unfold(1, width, stride), conv.weight[:, 0].double()
    counts = [(count - width) // stride + 1 for count in samples]
    is_real = length_mask(counts, patches.shape[1], audio.device)[..., None]
    real, count = patches.double() * is_real, is_real.sum(1, keepdim=True)
    mean = real.sum(1, keepdim=True) / count
    covariance = real.mT @ real / count - mean.mT @ mean
    variance = (weight @ covariance * weight).sum(2, keepdim=True)
    scaled = weight * norm.weight[:, None] * (variance + norm.eps).rsqrt()
    shift = norm.bias[:, None] - scaled @ mean.mT  # any bias of `conv` cancels with the mean
    output: Tensor = layer.activation(torch.baddbmm(shift.float(), scaled.float(), patches.mT))
    return output


def _encode(network: Any, x: Tensor, frames: list[int]) -> Tensor:
    """Run the encoder, giving its layers the mask directly, as it would sync to inspect one."""
    encoder, mask = network.base_model.encoder, None
    with ExitStack() as hooks:
        if min(frames) < x.shape[1]:
            is_real = length_mask(frames, x.shape[1], x.device)
            # WavLM's layers take another kind of mask, and a recomputed layer would miss the hook.
            if network.config.model_type == "wavlm" or encoder.layers[0].gradient_checkpointing:
                mask = is_real
            else:
                x = x.masked_fill(~is_real[..., None], 0)
                bias = autocast_input(torch.where(is_real, 0.0, -torch.inf))[:, None, None]
                for layer in encoder.layers:
                    give = partial(_give_mask, bias)
                    hooks.enter_context(layer.register_forward_pre_hook(give, with_kwargs=True))
        output: Tensor = encoder(x, attention_mask=mask)[0]
    return output


def _give_mask(mask: Tensor, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    return args, kwargs | {"attention_mask": mask}
