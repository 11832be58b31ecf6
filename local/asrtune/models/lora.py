"""Add, merge and save LoRA adapters, for a model of any family."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor, nn

from asrtune.errors import UserError

if TYPE_CHECKING:
    from asrtune.config import LoraConfig


def add_adapters(
    network: nn.Module, config: "LoraConfig", targets: list[str]
) -> Callable[[], object]:
    """Add adapters in place and freeze the rest. Return a function that merges the adapters."""
    import peft

    from asrtune.models.lora_linear import ADAPTER, LoraLinear

    # Merging into a layer that shares its weight would change the other one too.
    uses = Counter(id(p) for _, p in network.named_parameters(remove_duplicate=False))
    linear = [
        name
        for name, module in network.named_modules()
        if isinstance(module, nn.Linear) and uses[id(module.weight)] == 1
    ]
    for target in targets:  # PEFT raises an error only if no target at all matches
        if not any(f".{name}".endswith(f".{target}") for name in linear):
            choices = ", ".join(sorted({name.rpartition(".")[2] for name in linear}))
            raise UserError(f"lora.targets: no layer {target} to adapt. There are: {choices}.")
    settings = _settings(config, targets)
    settings._register_custom_module({nn.Linear: LoraLinear})
    adapted = peft.LoraModel(network, {ADAPTER: settings}, ADAPTER)
    for module in network.modules():  # else PEFT casts inputs to fp32, and autocast casts them back
        if isinstance(module, LoraLinear):
            module.cast_input_dtype_enabled = False
    merge: Callable[[], object] = adapted.merge_and_unload
    return merge


def adapter_casting(
    network: nn.Module, dtype: torch.dtype
) -> Callable[[], AbstractContextManager[None]]:
    """Return a context manager for one training pass, which casts all adapters at once."""
    layers: list[Any] = [module for module in network.modules() if hasattr(module, "base_layer")]
    if not layers:  # without adapters, avoid importing PEFT
        return nullcontext
    from asrtune.models.lora_linear import cast_together

    return partial(cast_together, layers, dtype)


def halve_frozen(network: nn.Module, dtype: torch.dtype) -> None:
    """Cast the frozen layers under the adapters to `dtype`, so autocast need not do so each pass.

    The network can then run only under autocast, and must not be merged or saved.
    """
    for name, module in network.named_modules():
        if name.endswith(".base_layer") and not any(p.requires_grad for p in module.parameters()):
            module.to(dtype)


def save_adapters(
    weights: Mapping[str, Tensor], config: "LoraConfig", base: Mapping[str, str], folder: Path
) -> None:
    """Save the adapters in PEFT's layout, with any other trained weights, such as a new head.

    `base` has the base model's name, and its revision if it is on the hub.
    """
    targets = sorted({name.partition(".lora_A.")[0] for name in weights if ".lora_A." in name})
    settings = _settings(config, targets)
    settings.base_model_name_or_path, settings.inference_mode = base["name"], True
    settings.revision = base.get("revision")
    settings.save_pretrained(str(folder))
    named = {f"base_model.model.{k.replace('.default.', '.')}": v for k, v in weights.items()}
    save_file(named, folder / "adapter_model.safetensors", {"format": "pt"})


def allow_adapters(network: Any) -> None:
    """Stub out `get_input_embeddings` if it raises, because PEFT calls it on every model."""
    try:
        network.get_input_embeddings()
    except (NotImplementedError, AttributeError):
        network.get_input_embeddings = nn.Identity


def merge_saved(network: Any, folder: Path) -> Any:
    """Return `network` with the adapter that PEFT saved in `folder` merged into it."""
    import peft

    allow_adapters(network)
    try:
        return peft.PeftModel.from_pretrained(
            network, folder, torch_device="cpu"
        ).merge_and_unload()
    except (ValueError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"The adapter in {folder} does not fit its base model: {cause}") from None


def _settings(config: "LoraConfig", targets: list[str]) -> Any:
    import peft

    return peft.LoraConfig(
        r=config.rank, lora_alpha=config.alpha, lora_dropout=config.dropout, target_modules=targets
    )
