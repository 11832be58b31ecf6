"""Run ESPnet's E-Branchformer and Transformer decoder on the batches of `seq2seq.layers`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from asrtune.models.seq2seq.layers import Attention, Block, Ragged, TextDecoder


def e_branchformer(layer: Any, x: Ragged, prompts: Ragged | None) -> Ragged:
    """Run one encoder layer. Some of OWSM-CTC's layers also attend to `prompts`."""

    def add(branch: Tensor) -> Ragged:
        return Ragged(x.values + layer.dropout(branch), x.spans)

    x = add(layer.ff_scale * layer.feed_forward_macaron(layer.norm_ff_macaron(x.values)))
    branches = _attention(layer.norm_mha, layer.attn)(x), _gated(layer.cgmlp, x.map(layer.norm_mlp))
    both = layer.dropout(torch.cat(branches, dim=1))
    x = add(layer.merge_proj(both + _convolve(layer.depthwise_conv_fusion, Ragged(both, x.spans))))
    x = add(layer.ff_scale * layer.feed_forward(layer.norm_ff(x.values)))
    if getattr(layer, "cross_attn", None):
        x = add(_attention(layer.norm_cross_attn, layer.cross_attn)(x, prompts))
    return x.map(layer.norm_final)


def text_decoder(decoder: Any, sinusoids: Tensor) -> TextDecoder:
    table, positional = decoder.embed

    def embed(tokens: Tensor, positions: Tensor) -> Tensor:
        x = table(tokens) * positional.xscale + sinusoids[positions]
        return dropout(x, positional.dropout.p, decoder.training)

    blocks = list(map(_block, decoder.decoders))
    return TextDecoder(embed, blocks, decoder.after_norm, decoder.output_layer)


def _block(layer: Any) -> Block:
    return Block(
        _attention(layer.norm1, layer.self_attn),
        _attention(layer.norm2, layer.src_attn),
        nn.Sequential(layer.norm3, layer.feed_forward),
        layer.dropout.p * layer.training,
    )


def _attention(norm: Any, stock: Any) -> Attention:
    linear = stock.linear_q, stock.linear_k, stock.linear_v, stock.linear_out
    return Attention(norm, *linear, stock.h, stock.dropout_rate * stock.training)


def _gated(mlp: Any, x: Ragged) -> Tensor:
    values, gates = mlp.channel_proj1(x.values).chunk(2, dim=1)
    gates = _convolve(mlp.csgu.conv, Ragged(mlp.csgu.norm(gates), x.spans))
    output: Tensor = mlp.channel_proj2(mlp.csgu.dropout(values * gates))
    return output


def _convolve(conv: nn.Conv1d, x: Ragged) -> Tensor:
    """Convolve over time as an image one row high, so that channels can stay last in memory."""

    def along_time(group: Tensor) -> Tensor:
        image, kernel, padding = group.mT[:, :, None], conv.weight[:, :, None], int(conv.padding[0])
        output = torch.conv2d(image, kernel, conv.bias, padding=(0, padding), groups=conv.groups)
        return output[:, :, 0].mT.flatten(0, 1)

    return torch.cat(list(map(along_time, x.groups())))
