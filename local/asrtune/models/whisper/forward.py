"""Whisper's features, forward pass and `loss`, for batches of windows of many lengths."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu

from asrtune.models.ops import autocast_input, fusible
from asrtune.models.seq2seq.fixed_shapes import in_fixed_shapes
from asrtune.models.seq2seq.layers import Attention, Block, Ragged, TextDecoder, run
from asrtune.models.seq2seq.tensors import DecoderInputs, EncoderInputs, summed_cross_entropy

_DYNAMIC_RANGE = 8.0  # in log10 of power
LORA_TARGETS = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]


class LogMel(nn.Module):
    filters: Tensor
    taper: Tensor

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.hop_length: int = extractor.hop_length
        self.bins: int = extractor.feature_size
        filters = torch.from_numpy(extractor.mel_filters.T).float()
        self.register_buffer("filters", filters.contiguous(), persistent=False)
        self.register_buffer("taper", torch.hann_window(extractor.n_fft), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """Map (clips, samples) to (clips, bins, frames), in fp32, as power underflows in half."""
        with torch.autocast(audio.device.type, enabled=False):
            spectrum = torch.stft(
                audio, len(self.taper), self.hop_length, window=self.taper, return_complex=True
            )[..., :-1]
            power = spectrum.real.square() + spectrum.imag.square()
            log_mel = (self.filters @ power).clamp(min=1e-10).log10()
            floor = log_mel.amax(dim=(1, 2), keepdim=True) - _DYNAMIC_RANGE
            return (torch.maximum(log_mel, floor) + 4) / 4


def loss(
    network: Any,
    log_mel: LogMel,
    audio: Sequence[EncoderInputs] | Ragged,
    text: DecoderInputs,
    recompute: bool,
) -> Tensor:
    """Return the summed cross-entropy. `audio` is from the collator or `embed_in_fixed_shapes`."""
    frames = audio if isinstance(audio, Ragged) else embed(network, log_mel, audio)
    logits = text.logits(text_decoder(network), encode(network, frames, recompute), recompute)
    return summed_cross_entropy(logits, text.targets)


def embed(network: Any, log_mel: LogMel, sounds: Sequence[EncoderInputs]) -> Ragged:
    """Return the input of the encoder's layers. Stock code would demand exactly 3,000 frames."""
    encoder, groups = network.model.encoder, []
    for sound in sounds:
        features = sound.masked(log_mel(sound.audio).mT).mT
        frames = gelu(encoder.conv2(gelu(encoder.conv1(features)))).mT
        positions = sound.layout.positions if sound.layout else slice(frames.shape[1])
        groups.append(frames + encoder.embed_positions.weight[positions])
    x = Ragged.of(groups, (sound.bias for sound in sounds))
    return x.map(partial(dropout, p=encoder.dropout, training=encoder.training))


def embed_in_fixed_shapes(
    network: Any, log_mel: LogMel, sounds: Sequence[EncoderInputs], text: DecoderInputs
) -> tuple[Ragged, DecoderInputs] | None:
    """Embed and pad a batch for CUDA graphs, or return None if that attention cannot be used."""
    config = network.config
    if config.attention_dropout or config.d_model // config.encoder_attention_heads % 8:
        return None
    limits = config.max_source_positions, config.max_target_positions
    return in_fixed_shapes(embed(network, log_mel, sounds), text, *limits)


def encode(network: Any, x: Ragged, recompute: bool) -> Ragged:
    encoder = network.model.encoder
    for layer in encoder.layers:
        x = run(_block(layer), recompute, x)
    return x.map(encoder.layer_norm)


def text_decoder(network: Any) -> TextDecoder:
    stack = network.model.decoder

    def embed(tokens: Tensor, positions: Tensor) -> Tensor:
        x = stack.embed_tokens(tokens) + stack.embed_positions.weight[positions]
        return dropout(x, stack.dropout, stack.training)

    return TextDecoder(embed, list(map(_block, stack.layers)), stack.layer_norm, network.proj_out)


def _block(layer: Any) -> Block:
    is_decoder = hasattr(layer, "encoder_attn")
    return Block(
        _attention(layer.self_attn_layer_norm, layer.self_attn),
        _attention(layer.encoder_attn_layer_norm, layer.encoder_attn) if is_decoder else None,
        partial(_feed_forward, layer),
        layer.dropout * layer.training,
    )


@fusible
def _feed_forward(layer: Any, x: Tensor) -> Tensor:
    wide = layer.activation_fn(layer.fc1(autocast_input(layer.final_layer_norm(x))))
    output: Tensor = layer.fc2(dropout(wide, layer.activation_dropout, layer.training))
    return output


def _attention(norm: Any, stock: Any) -> Attention:
    linear = stock.q_proj, stock.k_proj, stock.v_proj, stock.out_proj
    return Attention(norm, *linear, stock.num_heads, stock.dropout * stock.training)
