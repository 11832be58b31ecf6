"""OWSM models with the published structure and hub layout, built by ESPnet's own tasks.

They stand in for the released weights, in the benchmarks and in the tests.
"""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import yaml

from asrtune.corpus.audio import Wave
from asrtune.models.owsm.espnet import require

KINDS = ("v3.1", "v4", "ctc")
LANGUAGES = ("ces", "deu", "eng", "ita", "jpn", "zho")
_PIECES = "data/token_list/bpe_unigram50000/bpe.model"
_STATISTICS = "exp/s2t_stats_raw_bpe50000/train/feats_stats.npz"
_CONFIG = "exp/s2t_train_raw_bpe50000/config.yaml"
WEIGHTS = "exp/s2t_train_raw_bpe50000/valid.total_count.ave_5best.pth"


class Size(NamedTuple):
    width: int
    heads: int
    layers: int
    pieces: int  # learnt from the texts
    tokens: int = 0  # the list is filled up to so many


SMALL = Size(width=48, heads=2, layers=2, pieces=120)
BASE = Size(width=384, heads=6, layers=6, pieces=500, tokens=50_002)


def task_of(kind: str) -> Any:
    if kind == "ctc":
        return require("espnet2.tasks.s2t_ctc").S2TTask
    return require("espnet2.tasks.s2t").S2TTask


def make(kind: str, folder: Path, texts: Sequence[str], audio: Wave, size: Size = SMALL) -> Path:
    """With random weights. `texts` give its vocabulary, and `audio` its feature statistics."""
    task = task_of(kind)
    config = task.get_default_config() | _config(kind, size)
    for name in (_PIECES, _STATISTICS, _CONFIG):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    config["token_list"] = _vocabulary(folder / _PIECES, texts, size, timed=kind != "ctc")
    front_end = require("espnet2.asr.frontend.default").DefaultFrontend(**config["frontend_conf"])
    features = front_end(torch.tensor(audio)[None], torch.tensor([len(audio)]))[0][0].numpy()
    sums = {"sum": features.sum(0), "sum_square": np.square(features).sum(0)}
    np.savez(folder / _STATISTICS, count=len(features), **sums)
    torch.manual_seed(0)
    with chdir(folder):
        torch.save(task.build_model(Namespace(**config)).state_dict(), WEIGHTS)
    meta = {"files": {"s2t_model_file": WEIGHTS}, "yaml_files": {"s2t_train_config": _CONFIG}}
    for name, values in {_CONFIG: config, "meta.yaml": meta}.items():
        (folder / name).write_text(yaml.dump(values, Dumper=yaml.CSafeDumper), encoding="utf-8")
    return folder


def stock_module(name: str) -> Any:
    return require(f"espnet2.bin.{name}")


def stock(folder: Path, **options: Any) -> Any:
    """ESPnet's own way to decode with the model in `folder`."""
    meta = yaml.safe_load((folder / "meta.yaml").read_bytes())
    files = meta["files"] | meta["yaml_files"]
    with chdir(folder):
        if "e_branchformer_ctc" in Path(files["s2t_train_config"]).read_text(encoding="utf-8"):
            made = stock_module("s2t_inference_ctc").Speech2TextGreedySearch
        else:
            made = stock_module("s2t_inference").Speech2Text
        speech2text = made(**files, **options)
        speech2text.tokenizer.text2tokens("a")  # it would open its file at the first use
    return speech2text


def _vocabulary(path: Path, texts: Sequence[str], size: Size, timed: bool) -> list[str]:
    sentencepiece = require("sentencepiece")
    special = ["<na>", "<nolang>", *(f"<{code}>" for code in LANGUAGES), "<asr>", "<st_eng>"]
    if timed:
        special += ["<notimestamps>", *(f"<{step / 50:.2f}>" for step in range(1501))]
    with open(path, "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=file,
            vocab_size=len(special) + size.pieces,
            hard_vocab_limit=False,
            user_defined_symbols=special,
            character_coverage=1.0,
            minloglevel=2,
        )
    model = sentencepiece.SentencePieceProcessor(str(path))
    tokens = ["<blank>", "<unk>", *map(model.id_to_piece, range(3, len(model)))]
    filling = (f"▁w{n}" for n in range(size.tokens - len(tokens) - 3))
    return [*tokens, *filling, "<sos>", "<eos>", "<sop>"]


def _config(kind: str, size: Size) -> dict[str, Any]:
    shape = {"attention_heads": size.heads, "linear_units": 4 * size.width}
    encoder = shape | {
        "output_size": size.width,
        "num_blocks": size.layers,
        "input_layer": "conv2d" if kind == "v3.1" else "conv2d8",
        "attention_layer_type": "selfattn",
        "pos_enc_layer_type": "abs_pos",
        "cgmlp_linear_units": 4 * size.width,
        "cgmlp_conv_kernel": 31,
        "merge_conv_kernel": 31,
        "use_ffn": True,
        "macaron_ffn": True,
    }
    spectrum = {"fs": "16k", "n_fft": 512, "win_length": 400, "hop_length": 160}
    config: dict[str, Any] = {
        "token_type": "bpe",
        "bpemodel": _PIECES,
        "frontend_conf": spectrum | {"n_mels": 128 if kind == "v4" else 80},
        "specaug": "specaug",
        "specaug_conf": {
            "apply_time_warp": False,
            "freq_mask_width_range": [0, 27],
            "time_mask_width_ratio_range": [0.0, 0.05],
        },
        "normalize": "global_mvn",
        "normalize_conf": {"stats_file": _STATISTICS},
        "preprocessor_conf": {"na_symbol": "<na>", "speech_length": 30},
        "num_iters_per_epoch": 15_000,
        "resume": True,
    }
    if kind == "ctc":
        inner = {"interctc_layer_idx": [1], "interctc_use_conditioning": True}
        listening = {"use_cross_attention": [n % 2 for n in range(size.layers)]}
        return config | {
            "preprocessor": "s2t_ctc",
            "encoder": "e_branchformer_ctc",
            "encoder_conf": encoder | inner | listening,
            "promptencoder": "transformer",
            "promptencoder_conf": shape | {"output_size": size.width // 2, "num_blocks": 1},
            "model": "espnet_ctc",
            "model_conf": {"interctc_weight": 0.8, "ctc_asr_only": [True, False]},
        }
    config["preprocessor_conf"] |= {
        "fs": 16_000,
        "speech_resolution": 0.02,
        "notime_symbol": "<notimestamps>",
        "first_time_symbol": "<0.00>",
        "last_time_symbol": "<30.00>",
    }
    return config | {
        "preprocessor": "s2t",
        "encoder": "e_branchformer",
        "encoder_conf": encoder,
        "decoder": "transformer",
        "decoder_conf": shape | {"num_blocks": size.layers},
        "model_conf": {"ctc_weight": 0.3, "lsm_weight": 0.1},
    }
