"""Checkpoints with the published layouts and tokenizers, and random weights.

They stand in for the real ones on a machine that cannot download those.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from asrtune.models.source import ModelSource
from commands import ROOT

WHISPER = "openai/whisper-tiny"  # whose tokenizer serves every size up to medium
WAV2VEC2, GRANITE = "facebook/wav2vec2-base-960h", "ibm-granite/granite-speech-5.0-470m-turboctc"
KINDS = ("whisper-small", "wav2vec2-base", "granite", "owsm-base")
_TOY = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}


def copy_small_files(name: str, folder: Path) -> Path:
    """Copy a model's configs and tokenizer into `folder`. Returns where they came from."""
    source = ModelSource.resolve(name).folder
    folder.mkdir(parents=True, exist_ok=True)
    for file in [*source.glob("*.json"), *source.glob("merges.txt")]:
        if "index" not in file.name:
            shutil.copyfile(file, folder / file.name)
    return source


def whisper(
    folder: Path, width: int, inner: int, layers: int, positions: int = 448, like: str = WHISPER
) -> Path:
    source = copy_small_files(like, folder)
    sizes = {"layers": layers, "attention_heads": max(width // 64, 2), "ffn_dim": inner}
    shape = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    torch.manual_seed(0)
    config = transformers.WhisperConfig.from_pretrained(
        source, d_model=width, max_target_positions=positions, **shape
    )
    model = transformers.WhisperForConditionalGeneration(config)
    generation = transformers.GenerationConfig.from_pretrained(source, max_length=positions)
    model.generation_config = generation
    model.half().save_pretrained(folder)  # as large-v3 is stored
    return folder


def _ctc(name: str, folder: Path, sizes: dict[str, Any]) -> None:
    config = transformers.AutoConfig.from_pretrained(copy_small_files(name, folder))
    getattr(config, "encoder_config", config).update(sizes)
    transformers.AutoModelForCTC.from_config(config).save_pretrained(folder)


def _owsm(folder: Path, toy: bool) -> None:
    import owsm_adapt
    import owsm_models

    texts, audio = zip(*owsm_adapt.demo_clips(), strict=True)
    size = owsm_models.SMALL if toy else owsm_models.BASE
    table = (ROOT / "egs/demo/corpus/metadata.csv").read_text(encoding="utf-8")
    letters = " ".join(sorted(set(table)))  # so that it can spell every clip of the demo
    owsm_models.make("v3.1", folder, [*texts, letters], np.concatenate(audio), size)


def make(kind: str, folder: Path, toy: bool = False) -> Path:
    """Write one of `KINDS`. With `toy` it has the same structure, and few weights."""
    torch.manual_seed(0)
    if kind == "whisper-small":
        whisper(folder, *((16, 32, 1, 40) if toy else (768, 3072, 12)))
    elif kind == "wav2vec2-base":
        _ctc(WAV2VEC2, folder, _TOY | {"conv_dim": [8] * 7, "intermediate_size": 32} if toy else {})
    elif kind == "granite":
        narrow = {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 32}
        _ctc(GRANITE, folder, _TOY | narrow if toy else {})
    else:
        _owsm(folder, toy)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--toy", action="store_true")
    transformers.logging.disable_progress_bar()
    make(**vars(parser.parse_args()))
