"""Load and merge checkpoints that are in transformers' layout."""

import re
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig
from transformers.utils import logging

from asrtune.errors import UserError

_TOKENIZER = re.compile(r"token|vocab|merges")
_NOT_OF_A_MODEL = re.compile(r"^adapter_|^trainer_|\.index\.json$")


def load_pretrained(kind: Any, folder: Path, **options: Any) -> tuple[Any, list[str]]:
    """Return the network and the names of missing weights, which transformers leaves random."""
    logging.disable_progress_bar()
    try:
        network, report = kind.from_pretrained(
            folder,
            dtype=torch.float32,  # else it keeps the checkpoint's, and half precision trains badly
            # Either of these could make transformers fetch native code from the hub, and run it.
            use_kernels=False,
            attn_implementation=None,  # its default, whatever the checkpoint's config names
            output_loading_info=True,
            **options,
        )
    except SafetensorError as error:
        raise UserError(
            f"The weights in {folder} are damaged ({error}). Fetch them again."
        ) from None
    return network, sorted(report["missing_keys"])


def merge_pretrained(kind: Any, adapter: Path, base: Path, out: Path) -> None:
    """Merge an adapter into `base`. Its own files, such as a vocabulary or config, prevail."""
    from asrtune.models.lora import merge_saved

    small = [
        f for folder in (base, adapter) for f in (*folder.glob("*.json"), *folder.glob("*.txt"))
    ]
    if any(adapter.glob("tokenizer_config.json")):  # never mix the files of two tokenizers
        small = [f for f in small if f.parent == adapter or not _TOKENIZER.search(f.name)]
    files = {f.name: f for f in small if not _NOT_OF_A_MODEL.search(f.name)}
    config = AutoConfig.from_pretrained(files["config.json"].parent, trust_remote_code=False)
    network, _ = load_pretrained(kind, base, config=config, ignore_mismatched_sizes=True)
    merge_saved(network, adapter).save_pretrained(out)
    for name in files.keys() - {"config.json"}:
        shutil.copyfile(files[name], out / name)
