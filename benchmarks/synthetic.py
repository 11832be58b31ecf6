"""For steps.py: models of the real sizes with random weights, and random batches for them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from asrtune.models.ctc import forward as ctc
from asrtune.models.lora import allow_adapters
from asrtune.models.seq2seq.layers import Span
from asrtune.models.seq2seq.tensors import DecoderInputs, EncoderInputs, abridge
from asrtune.models.whisper import forward as whisper
from asrtune.models.whisper.forward import LogMel

PACKED_SECONDS = 28  # of speech, in a full window
_TOKENS = 112  # likewise
# With 3.5 s clips, the default plan has about this many short windows for each full one, and
# this much speech in all of them.
_SHORT_WINDOWS, _SHORT_SECONDS, _SHORT_TOKENS, _MIXED_SECONDS = 15, 5, 18, 74

type Passes = tuple[Callable[[Any], Tensor], Callable[[Any], Any]]


class Synthetic(ABC):
    has_window = True

    @abstractmethod
    def network(self, **options: Any) -> Any: ...

    @abstractmethod
    def lora_targets(self, network: Any) -> list[str]: ...

    @abstractmethod
    def example(self) -> dict[str, Tensor]:
        """A full window, for the Trainer."""

    @abstractmethod
    def passes(self, network: Any) -> Passes:
        """asrtune's loss, and its call that gives the inputs fixed shapes."""

    @abstractmethod
    def _inputs(self, network: Any, windows: int, short_clips: bool) -> tuple[Any, float]: ...

    def inputs(self, network: Any, windows: int, short_clips: bool) -> tuple[Any, float]:
        """For `passes`, as a loader leaves them on the host; and the seconds of speech in them."""
        inputs, seconds = self._inputs(network, windows, short_clips)
        if torch.cuda.is_available():
            inputs = tree_map_only(Tensor, Tensor.pin_memory, inputs)
        return inputs, seconds

    @abstractmethod
    def stock_logits(self, network: Any, tokens: int = _TOKENS) -> Any:
        """Of one window, on the network's device."""


class Whisper(Synthetic):
    def __init__(self, width: int, layers: int, decoder_layers: int, bins: int) -> None:
        both = {"attention_heads": width // 64, "ffn_dim": 4 * width}
        self._bins, self._sizes = (
            bins,
            {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in both.items()},
        )
        self._sizes |= {"d_model": width, "num_mel_bins": bins, "vocab_size": 51865 + (bins > 80)}
        self._sizes |= {"encoder_layers": layers, "decoder_layers": decoder_layers}

    def network(self, **options: Any) -> Any:
        config = transformers.WhisperConfig(**self._sizes, use_cache=False)
        return transformers.AutoModelForSpeechSeq2Seq.from_config(config, **options)

    def lora_targets(self, network: Any) -> list[str]:
        return whisper.LORA_TARGETS

    def example(self) -> dict[str, Tensor]:
        return {"input_features": torch.randn(self._bins, 3000), "labels": _tokens(_TOKENS)}

    def stock_logits(self, network: Any, tokens: int = _TOKENS) -> Any:
        features = torch.empty(1, self._bins, 3000, device=network.device)
        labels = _tokens(tokens)[None].to(network.device)
        mask = torch.zeros(1, 1, tokens, tokens, device=network.device)
        return network(features, decoder_input_ids=labels, decoder_attention_mask=mask).logits

    def passes(self, network: Any) -> Passes:
        log_mel = LogMel(transformers.WhisperFeatureExtractor(self._bins)).to(network.device)
        return (
            lambda inputs: whisper.loss(network, log_mel, inputs[0], inputs[1], False),
            lambda inputs: whisper.embed_in_fixed_shapes(network, log_mel, *inputs),
        )

    def _inputs(self, network: Any, windows: int, short_clips: bool) -> tuple[Any, float]:
        groups, speech = [(windows, 30, _TOKENS)], windows * PACKED_SECONDS
        if short_clips:
            full = max(round(windows * 30 / (30 + _SHORT_WINDOWS * _SHORT_SECONDS)), 1)
            short = (full * _SHORT_WINDOWS // 3, _SHORT_TOKENS)
            groups = [(full, 30, _TOKENS)]
            groups += [(short[0], _SHORT_SECONDS + more, short[1]) for more in (-1, 0, 1)]
            speech = full * _MIXED_SECONDS
        count = sum(rows * tokens for rows, _, tokens in groups)
        text = DecoderInputs(
            tokens=_tokens(count),
            positions=torch.cat([torch.arange(tokens).repeat(rows) for rows, _, tokens in groups]),
            spans=[Span(rows, tokens) for rows, _, tokens in groups],
            scored=torch.arange(count),
            targets=_tokens(count),
        )
        return ([self._sound(rows, seconds) for rows, seconds, _ in groups], text), speech

    def _sound(self, rows: int, seconds: int) -> EncoderInputs:
        masks = (
            torch.zeros(rows, *s, dtype=torch.bool) for s in ((seconds * 100, 1), (1, self._bins))
        )
        layout = abridge(seconds * 50, 1500, 0.02, [0.5] * rows) if seconds < 30 else None
        return EncoderInputs(
            torch.randn(rows, seconds * 16_000), seconds * 16_000, next(masks), next(masks), layout
        )


class Granite(Synthetic):
    """TurboCTC. Neither tool pads its clips, which are all of one length."""

    has_window = False
    _SHAPE = (PACKED_SECONDS * 50, 320)  # of the stacked features

    def __init__(self, **sizes: int) -> None:
        self._sizes = sizes

    def network(self, **options: Any) -> Any:
        config = transformers.AutoConfig.for_model("granite_speech5_ctc")
        config.encoder_config.update(self._sizes)
        network = transformers.AutoModelForCTC.from_config(config, **options)
        allow_adapters(network)
        return network

    def lora_targets(self, network: Any) -> list[str]:
        layer = ctc.layers_of(network)[-1]
        return [name for name, module in layer.named_modules() if isinstance(module, nn.Linear)]

    def example(self) -> dict[str, Tensor]:
        mask = torch.ones(self._SHAPE[0], dtype=torch.long)
        features = torch.randn(self._SHAPE)
        return {"input_features": features, "attention_mask": mask, "labels": _tokens(_TOKENS)}

    def stock_logits(self, network: Any, tokens: int = _TOKENS) -> Any:
        return network(torch.empty(1, *self._SHAPE, device=network.device)).logits

    def passes(self, network: Any) -> Passes:
        ctc.trim_attention_blocks(network)
        return partial(ctc.loss, network, blank=0, per_token=False), lambda _: None

    def _inputs(self, network: Any, windows: int, short_clips: bool) -> tuple[Any, float]:
        samples, lengths = [PACKED_SECONDS * 16_000] * windows, [self._SHAPE[0]] * windows
        features = torch.randn(windows, *self._SHAPE)
        group = ctc.Group(features, samples, lengths, ctc.output_frames(network, lengths))
        part = ctc.Part(group, _tokens(windows * _TOKENS), [_TOKENS] * windows)
        return [part], windows * PACKED_SECONDS


def _tokens(count: int) -> Tensor:
    return torch.randint(1, 16_000, (count,))


MODELS: dict[str, Synthetic] = {
    "whisper-toy": Whisper(64, 1, 1, 80),
    "whisper-tiny": Whisper(384, 4, 4, 80),
    "whisper-small": Whisper(768, 12, 12, 80),
    "whisper-large-v3": Whisper(1280, 32, 32, 128),
    "whisper-large-v3-turbo": Whisper(1280, 32, 4, 128),
    "granite-toy": Granite(hidden_size=32, intermediate_size=32, num_hidden_layers=4),
    "granite": Granite(),
}
