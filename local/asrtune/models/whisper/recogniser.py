"""Whisper on windows of any length up to 30 s."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import Wave
from asrtune.models.recogniser import (
    Recogniser,
    encoder_bytes_per_second,
    first_layers,
    lr_for_width,
)
from asrtune.models.seq2seq.batch import Framing, Groups, collate
from asrtune.models.seq2seq.decoder import CachedDecoder, decoding_bytes_per_second
from asrtune.models.seq2seq.layers import Ragged
from asrtune.models.seq2seq.loops import TEMPERATURES
from asrtune.models.seq2seq.tensors import Sound, Text
from asrtune.models.seq2seq.writing import write_texts
from asrtune.models.transcript import Phrase, Transcript
from asrtune.models.whisper import checkpoint
from asrtune.models.whisper.family import Settings
from asrtune.models.whisper.features import LogMel
from asrtune.models.whisper.forward import (
    LORA_TARGETS,
    embed,
    embed_in_fixed_shapes,
    encode,
    loss,
    text_decoder,
)
from asrtune.models.whisper.labels import FRAME_SECONDS, WhisperLabeller, frames_in
from asrtune.models.whisper.timing import WhisperTimed

_LOOP_COMPRESSION_RATIO = 3.0  # of token ids; the usual 1.35 also catches scripts spelt in bytes


class WhisperRecogniser(Recogniser):
    network: Any
    labeller: WhisperLabeller

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__()
        self._folder = folder
        self.labeller = WhisperLabeller(folder, settings.lang_token)
        self.network, self._extractor = checkpoint.load(folder, settings)
        self.log_mel = LogMel(self._extractor)
        self.framing = Framing(
            hop_samples=self.log_mel.hop_length,
            bins=self.log_mel.bins,
            frame_seconds=FRAME_SECONDS,
            frames=frames_in,
            full_frames=self.network.config.max_source_positions,
        )
        self.collate = partial(collate, self.labeller, self.framing)
        self.eval()

    def forward(self, inputs: tuple[list[Sound] | Ragged, Text]) -> Tensor:
        return loss(self.network, self.log_mel, *inputs, self.recomputes)

    def in_fixed_shapes(self, inputs: tuple[list[Sound], Text]) -> tuple[Ragged, Text] | None:
        return embed_in_fixed_shapes(self.network, self.log_mel, *inputs)

    def encode(self, sounds: Sequence[Sound]) -> Ragged:
        return encode(self.network, embed(self.network, self.log_mel, sounds), self.recomputes)

    def transcribe(
        self,
        windows: Sequence[Wave],
        lang: str,
        config: DecodeConfig,
        abridged: bool = False,
        identify: bool = False,
    ) -> list[Transcript]:
        groups = Groups.to_decode(windows, lang, abridged)
        start, encoded = self._hear(groups)
        return write_texts(start, groups, encoded, self.labeller, lang, config.beam_size, identify)

    def transcribe_timed(
        self, windows: Sequence[Wave], lang: str, config: DecodeConfig
    ) -> list[Transcript]:
        groups, labeller = Groups.to_decode(windows, lang), self.labeller
        start, encoded = self._hear(groups)

        def timed(chosen: Sequence[int]) -> WhisperTimed:
            return WhisperTimed(start(chosen), labeller.times, labeller.specials.end)

        return write_texts(timed, groups, encoded, labeller, lang, config.beam_size, timed=True)

    def _hear(self, groups: Groups) -> tuple[partial[CachedDecoder], Ragged]:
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

    def transcribe_long(self, audio: Wave, lang: str, config: DecodeConfig) -> Transcript:
        """By Whisper's own method, which moves the window to the last timestamp it wrote."""
        features = self.log_mel(torch.from_numpy(audio[None]).to(self.network.device))
        code = self.labeller.languages.code(lang)
        with torch.random.fork_rng([features.device] if features.is_cuda else []):
            torch.manual_seed(0)
            random_state = torch.cuda.get_rng_state if features.is_cuda else torch.get_rng_state
            unused = random_state()
            found = self.network.generate(
                features,
                attention_mask=torch.ones_like(features[:, 0], dtype=torch.long),
                return_timestamps=True,
                return_segments=True,
                num_beams=config.beam_size,
                temperature=(0.0, *TEMPERATURES),
                compression_ratio_threshold=_LOOP_COMPRESSION_RATIO,
                **({"language": code, "task": "transcribe"} if code else {}),
            )
            looped = not random_state().equal(unused)  # it samples only to get out of a loop
        text = self.labeller.text
        segments = (
            Phrase(text(part["tokens"].tolist()), float(part["start"]), float(part["end"]))
            for part in found["segments"][0]
        )
        said = tuple(segment for segment in segments if segment.text)
        return Transcript(text(found["sequences"][0].tolist()), looped, segments=said)

    def decoding_bytes_per_second(self, config: DecodeConfig) -> float:
        searching = decoding_bytes_per_second(
            text_decoder(self.network), FRAME_SECONDS, config.beam_size
        )
        return searching + encoder_bytes_per_second(self.network.config.d_model, FRAME_SECONDS)

    def lora_targets(self) -> list[str]:
        return LORA_TARGETS

    def allow(self, characters: Collection[str]) -> None:
        """Stock decoding suppresses quotes, colons, brackets and the like, alone and in runs."""
        generation, labeller = self.network.generation_config, self.labeller
        spellings = (labeller.encode(text) for c in characters for text in (c, f"a{c}"))
        taught = {token for tokens in spellings for token in tokens}
        generation.suppress_tokens = [
            token
            for token in generation.suppress_tokens or ()
            if token >= labeller.specials.end
            or not (token in taught or set(labeller.text([token])) <= set(characters))
        ]

    def settle_trainable(self) -> None:
        """Stock decoding forbids the end as the first token, which would force words on silence."""
        generation, end = self.network.generation_config, self.labeller.specials.end
        first = generation.begin_suppress_tokens or ()
        generation.begin_suppress_tokens = [token for token in first if token != end]

    def lower_layers(self, count: int) -> list[nn.Module]:
        encoder = self.network.model.encoder
        return [encoder.conv1, encoder.conv2, *first_layers(encoder.layers, count)]

    def default_lr(self, lora: bool) -> float:
        return lr_for_width(self.network.config.d_model, lora)

    def save(self, folder: Path, lang: str | None) -> None:
        code = lang and self.labeller.languages.code(lang)
        checkpoint.save(self.network, self._extractor, self._folder, folder, code)
