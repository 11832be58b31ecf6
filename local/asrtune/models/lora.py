"""Low-rank adapters, for any family."""

from collections import Counter
from collections.abc import Callable

from torch import nn

from asrtune.config import LoraConfig
from asrtune.errors import UserError


def add_adapters(
    network: nn.Module, config: LoraConfig, targets: list[str]
) -> Callable[[], object]:
    """Adapt `network` in place and freeze the rest. Returns the call that merges the adapters."""
    import peft

    # Merging into a layer that shares its weight would change the other one too.
    uses = Counter(id(p) for _, p in network.named_parameters(remove_duplicate=False))
    linear = [
        name
        for name, module in network.named_modules()
        if isinstance(module, nn.Linear) and uses[id(module.weight)] == 1
    ]
    for target in targets:  # peft is content when any one of them matches
        if not any(f".{name}".endswith(f".{target}") for name in linear):
            choices = ", ".join(sorted({name.rpartition(".")[2] for name in linear}))
            raise UserError(f"lora.targets: no layer {target} to adapt. There are: {choices}.")
    settings = peft.LoraConfig(
        r=config.rank,
        lora_alpha=config.alpha,
        lora_dropout=config.dropout,
        target_modules=targets,
    )
    adapted = peft.LoraModel(network, {"default": settings}, "default")
    merge: Callable[[], object] = adapted.merge_and_unload
    return merge
