"""Weights in transformers' layout."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers.utils import logging

from asrtune.errors import UserError


def load_pretrained(kind: Any, folder: Path, **options: Any) -> tuple[Any, list[str]]:
    """The network, and the weights that the folder lacks, which transformers leaves random."""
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
