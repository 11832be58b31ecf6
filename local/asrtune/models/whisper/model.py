"""The `AsrModel` for Whisper, which accepts windows of any length up to 30 s."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from accelerate.utils import send_to_device
from torch import Tensor, nn

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import Wave
from asrtune.models.base import AsrModel, encoder_bytes_per_second, first_layers, lr_for_width
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.seq2seq.batch import Framing, Groups, collate
from asrtune.models.seq2seq.decoder import CachedDecoder, decoding_bytes_per_second
from asrtune.models.seq2seq.generation import generate
from asrtune.models.seq2seq.layers import Ragged
from asrtune.models.seq2seq.tensors import DecoderInputs, EncoderInputs
from asrtune.models.seq2seq.timestamps import WhisperTimestampRules
from asrtune.models.whisper import checkpoint
from asrtune.models.whisper.config import Settings
from asrtune.models.whisper.forward import (
    LORA_TARGETS,
    LogMel,
    embed,
    embed_in_fixed_shapes,
    encode,
    loss,
    text_decoder,
)
from asrtune.models.whisper.targets import FRAME_SECONDS, WhisperTargetEncoder, frames_in


class WhisperAsrModel(AsrModel):
    network: Any
    target_encoder: WhisperTargetEncoder

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__()
        self._folder = folder
        self.target_encoder = WhisperTargetEncoder(folder, settings.lang_token)
        self.network, self._extractor = checkpoint.load(folder, settings)
        self.log_mel = LogMel(self._extractor)
        self.framing = Framing(
            hop_samples=self.log_mel.hop_length,
            bins=self.log_mel.bins,
            frame_seconds=FRAME_SECONDS,
            frames=frames_in,
            full_frames=self.network.config.max_source_positions,
        )
        self.collate = partial(collate, self.target_encoder, self.framing)
        self.eval()

    def forward(self, inputs: tuple[list[EncoderInputs] | Ragged, DecoderInputs]) -> Tensor:
        return loss(self.network, self.log_mel, *inputs, self.recomputes)

    def in_fixed_shapes(
        self, inputs: tuple[list[EncoderInputs], DecoderInputs]
    ) -> tuple[Ragged, DecoderInputs] | None:
        return embed_in_fixed_shapes(self.network, self.log_mel, *inputs)

    def encode(self, sounds: Sequence[EncoderInputs]) -> Ragged:
        return encode(self.network, embed(self.network, self.log_mel, sounds), self.recomputes)

    def transcribe(
        self,
        windows: Sequence[Wave],
        lang: str,
        config: DecodeConfig,
        abridged: bool = False,
        identify: bool = False,
    ) -> list[Hypothesis]:
        groups = Groups.to_decode(windows, lang, abridged)
        start, encoded = self._start_decoding(groups)
        return generate(
            start, groups, encoded, self.target_encoder, lang, config.beam_size, identify
        )

    def transcribe_timed(
        self, windows: Sequence[Wave], lang: str, config: DecodeConfig
    ) -> list[Hypothesis]:
        groups, target_encoder = Groups.to_decode(windows, lang), self.target_encoder
        start, encoded = self._start_decoding(groups)

        def timed(chosen: Sequence[int]) -> WhisperTimestampRules:
            return WhisperTimestampRules(
                start(chosen), target_encoder.times, target_encoder.specials.end
            )

        return generate(timed, groups, encoded, target_encoder, lang, config.beam_size, timed=True)

    def _start_decoding(self, groups: Groups) -> tuple[partial[CachedDecoder], Ragged]:
        generation = self.network.generation_config
        encoded = self.encode(send_to_device(groups.sounds(self.framing), self.network.device))
        start = partial(
            CachedDecoder,
            text_decoder(self.network),
            encoded,
            never=generation.suppress_tokens or (),
            not_first=generation.begin_suppress_tokens or (),
        )
        return start, encoded

    def decoding_bytes_per_second(self, config: DecodeConfig) -> float:
        searching = decoding_bytes_per_second(
            text_decoder(self.network), FRAME_SECONDS, config.beam_size
        )
        return searching + encoder_bytes_per_second(self.network.config.d_model, FRAME_SECONDS)

    def lora_targets(self) -> list[str]:
        return LORA_TARGETS

    def unsuppress(self, characters: Collection[str]) -> None:
        """Unsuppress `characters`. Whisper bans marks like quotes and colons, alone and in runs."""
        generation, target_encoder = self.network.generation_config, self.target_encoder
        spellings = (target_encoder.encode(text) for c in characters for text in (c, f"a{c}"))
        in_training = {token for tokens in spellings for token in tokens}
        generation.suppress_tokens = [
            token
            for token in generation.suppress_tokens or ()
            if token >= target_encoder.specials.end
            or not (token in in_training or set(target_encoder.text([token])) <= set(characters))
        ]

    def prepare_trainable(self) -> None:
        """Allow the end token to come first. Whisper bans that, which forces words on silence."""
        generation, end = self.network.generation_config, self.target_encoder.specials.end
        first = generation.begin_suppress_tokens or ()
        generation.begin_suppress_tokens = [token for token in first if token != end]

    def lower_layers(self, count: int) -> list[nn.Module]:
        encoder = self.network.model.encoder
        return [encoder.conv1, encoder.conv2, *first_layers(encoder.layers, count)]

    def default_lr(self, lora: bool) -> float:
        return lr_for_width(self.network.config.d_model, lora)

    def save(self, folder: Path, lang: str | None) -> None:
        code = lang and self.target_encoder.languages.code(lang)
        checkpoint.save(self.network, self._extractor, self._folder, folder, code)
