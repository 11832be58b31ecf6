"""Which of the stock Whisper's modules play which part in `seq2seq.layers`."""

from typing import Any

from torch import Tensor
from torch.nn.functional import dropout

from asrtune.models.seq2seq.layers import Attention, Block, TextDecoder


def text_decoder(network: Any) -> TextDecoder:
    stack = network.model.decoder

    def embed(tokens: Tensor, positions: Tensor) -> Tensor:
        x = stack.embed_tokens(tokens) + stack.embed_positions.weight[positions]
        return dropout(x, stack.dropout, stack.training)

    return TextDecoder(embed, list(map(block, stack.layers)), stack.layer_norm, network.proj_out)


def block(layer: Any) -> Block:
    def feed_forward(x: Tensor) -> Tensor:
        wide = layer.activation_fn(layer.fc1(layer.final_layer_norm(x)))
        output: Tensor = layer.fc2(dropout(wide, layer.activation_dropout, layer.training))
        return output

    listens = hasattr(layer, "encoder_attn")
    return Block(
        _attention(layer.self_attn_layer_norm, layer.self_attn),
        _attention(layer.encoder_attn_layer_norm, layer.encoder_attn) if listens else None,
        feed_forward,
        layer.dropout * layer.training,
    )


def _attention(norm: Any, stock: Any) -> Attention:
    linear = stock.q_proj, stock.k_proj, stock.v_proj, stock.out_proj
    return Attention(norm, *linear, stock.num_heads, stock.dropout * stock.training)
