"""Exporting Whisper for whisper.cpp: one file of header, mel filters, vocabulary and tensors."""

import re
import shutil
import struct
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import soundfile

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.errors import UserError
from asrtune.export.base import Tuned, WhisperFormat
from asrtune.jobs.resources import thread_count
from asrtune.models.metadata import ModelMetadata

PROGRAM = "whisper-cli"
_FILE = "ggml-model.bin"
_CLIPS_PER_CALL = 4  # so that progress shows
_MAGIC = 0x67676D6C
_HEADER = (
    "vocab_size", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers",
    "max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers", "num_mel_bins",
)  # fmt: skip
_HALF = 1  # ggml's number for the type
_RENAMED = {  # from transformers' names to OpenAI's, in this order
    r"\.layers\.": ".blocks.",
    r"self_attn_layer_norm": "attn_ln",
    r"encoder_attn_layer_norm": "cross_attn_ln",
    r"final_layer_norm": "mlp_ln",
    r"^encoder\.layer_norm": "encoder.ln_post",
    r"^decoder\.layer_norm": "decoder.ln",
    r"self_attn": "attn",
    r"encoder_attn": "cross_attn",
    r"q_proj": "query",
    r"k_proj": "key",
    r"v_proj": "value",
    r"out_proj": "out",
    r"fc1": "mlp.0",
    r"fc2": "mlp.2",
    r"embed_positions\.weight": "positional_embedding",
    r"embed_tokens": "token_embedding",
}


class Ggml(WhisperFormat):
    name = "ggml"
    by_default = False
    cost = 2

    def library(self, tuned: Tuned) -> str:
        return "whisper.cpp"

    def lacks(self) -> str:
        return "" if shutil.which(PROGRAM) else f"{PROGRAM} of whisper.cpp on PATH"

    def write(self, tuned: Tuned, out: Path) -> None:
        from asrtune.models.whisper import checkpoint
        from asrtune.models.whisper.config import Settings

        network, extractor = checkpoint.load(tuned.folder, Settings())
        out.mkdir()
        tuned.metadata.write(
            out, lang_token=tuned.target_encoder.language_code(tuned.metadata.lang)
        )
        with open(out / _FILE, "wb") as file:
            file.write(_numbers(_MAGIC, *(getattr(network.config, key) for key in _HEADER), _HALF))
            filters = extractor.mel_filters.T.astype("<f4")
            file.write(_numbers(*filters.shape) + filters.tobytes())
            file.writelines(_vocabulary(tuned.folder, network.config.eos_token_id))
            for name, weight in network.model.state_dict().items():
                file.writelines(_tensor(name, weight.numpy()))

    def transcribe(
        self, tuned: Tuned, folder: Path, clips: Iterable[Wave], code: str | None
    ) -> Iterable[str]:
        for some in batched(clips, _CLIPS_PER_CALL):
            yield from transcribe(folder, some, code, *_search(1), "--no-timestamps")

    def recognises(self, folder: Path) -> bool:
        return (folder / _FILE).exists()

    def decode(
        self, folder: Path, clips: Iterable[Wave], lang: str, beam_size: int
    ) -> Iterable[str]:
        metadata = ModelMetadata.read(folder)
        code = metadata.lang_token if metadata.lang == lang and metadata.lang_token else lang
        for clip in clips:  # whisper.cpp needs timestamps to decode past 30 s
            untimed = ["--no-timestamps"] * (len(clip) <= 30 * SAMPLE_RATE)
            yield from transcribe(folder, [clip], code, *_search(beam_size), *untimed)

    def usage(self, tuned: Tuned, code: str | None) -> str:
        words = " ".join(call(Path(), code))
        return f"```sh\n{words} audio.wav\n```\n\nWithout `-l`, whisper.cpp expects English."


def transcribe(folder: Path, clips: Sequence[Wave], code: str | None, *options: str) -> list[str]:
    with TemporaryDirectory() as scratch:
        files = []
        for number, clip in enumerate(clips):
            files.append(Path(scratch, f"{number}.wav"))
            soundfile.write(files[-1], clip, SAMPLE_RATE)
        command = [*call(folder, code), *options, "-t", str(thread_count()), *map(str, files)]
        result = subprocess.run(command, capture_output=True, check=False)
        texts = [Path(f"{file}.txt") for file in files]
        if result.returncode or not all(map(Path.exists, texts)):
            cause = result.stderr.decode(errors="replace").strip()[-500:]
            raise UserError(f"{PROGRAM} exited {result.returncode}:\n{cause}")
        return [text.read_text("utf-8", errors="replace") for text in texts]


def call(folder: Path, code: str | None) -> list[str]:
    return [PROGRAM, "-m", str(folder / _FILE), "-l", code or "en", "-otxt"]


def _search(beam_size: int) -> list[str]:
    """Return the search flags. Repetition loops still trigger sampling; low confidence does not."""
    return ["--beam-size", str(beam_size), "--best-of", "1", "--logprob-thold", "-100"]


def _numbers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def _vocabulary(folder: Path, count: int) -> Iterator[bytes]:
    """Yield each text token's bytes. whisper.cpp derives the special tokens from the count."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    from asrtune.models.whisper.targets import plain_text_tokenizer

    tokenizer = plain_text_tokenizer(folder)
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    yield _numbers(count)
    for token in (tokenizer.id_to_token(number) or "" for number in range(count)):
        yield _numbers(len(token)) + bytes(map(byte_of.__getitem__, token))


def _tensor(name: str, weight: Any) -> Iterator[bytes]:
    """Yield a tensor's header, innermost size first, then its data. Matrices are in fp16."""
    for pattern, replacement in _RENAMED.items():
        name = re.sub(pattern, replacement, name)
    is_half = weight.ndim > 1 and "positional" not in name
    if re.search(r"conv\d\.bias", name):
        weight = weight[:, None]
    yield _numbers(weight.ndim, len(name), _HALF * is_half, *reversed(weight.shape)) + name.encode()
    yield np.ascontiguousarray(weight, "<f2" if is_half else "<f4").tobytes()
