"""Build a CTC head for a new vocabulary, initialised from the old head's weights."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from anyascii import anyascii
from torch import Tensor, nn

from asrtune.models.ctc.network import configs_of, head_of
from asrtune.models.ctc.vocabulary import Vocabulary

_UNSEEN_COUNT = 0.01  # the count assumed for a token that is absent from the training text
_UNLIKE_BLANK = 5.0  # a token with no similar old one starts this far below the blank's logit
_ABUGIDAS = range(0x0900, 0x0E00)  # from Devanagari to Sinhala


def nearest(old: Vocabulary, surface: str) -> list[int]:
    """Return old tokens for `surface`, else for its lower-case, unaccented or romanised form."""
    bare = "".join(c for c in unicodedata.normalize("NFD", surface) if not unicodedata.combining(c))
    for spelling in (surface, surface.lower(), bare, bare.lower(), _romanised(surface)):
        if (
            spelling.isspace() == surface.isspace()
            and not old.lacks(spelling)
            and (ids := old.spell(spelling))
        ):
            return ids
    return old.spell(_romanised(surface)) if _romanised(surface).strip() else []


def replace_head(
    network: Any, old: Vocabulary | None, new: Vocabulary, counts: Sequence[int], kept: int
) -> None:
    """Resize and initialise the head for `new`. The first `kept` tokens keep their old weights."""
    head = head_of(network)
    frequency = torch.tensor(counts, dtype=torch.float32).clamp(min=_UNSEEN_COUNT)
    if old is None:
        generator = torch.Generator().manual_seed(0)
        weight = 0.02 * torch.randn(new.size, *head.weight.shape[1:], generator=generator)
        frequency[new.blank] = frequency.sum()
        bias = (frequency / frequency.sum()).log()
    else:
        sources = [nearest(old, new.surface(n)) or [old.blank] for n in range(kept, new.size)]
        weight, bias = _mixed(head.weight, sources, kept), _mixed(head.bias, sources, kept)
        bias[kept:] += _shares(sources, frequency[kept:].tolist(), old.blank, new.blank - kept)
    head.weight, head.bias = nn.Parameter(weight), nn.Parameter(bias)
    head.out_features = new.size
    if old and (feedback := feedback_of(network)) is not None:
        network.encoder.out.weight, network.encoder.out.bias = head.weight, head.bias
        feedback.weight = nn.Parameter(_mixed(feedback.weight.T, sources, kept).T.contiguous())
        network.encoder.out.out_features = feedback.in_features = new.size
    for config in configs_of(network.config):
        if hasattr(config, "vocab_size"):
            config.vocab_size = new.size


def feedback_of(network: Any) -> nn.Linear | None:
    """Return the layer that feeds Granite's mid-encoder CTC output to the upper half, or None."""
    return getattr(getattr(network, "encoder", None), "out_mid", None)


def _mixed(rows: Tensor, sources: Sequence[list[int]], kept: int) -> Tensor:
    """Average each new token's source rows. The first weighs most, as CTC emits the token there."""
    mixed = []
    for ids in sources:
        weights = 0.5 ** torch.arange(len(ids))
        mixed.append(torch.tensordot(weights / weights.sum(), rows.detach()[ids], dims=1))
    return torch.cat([rows.detach()[:kept], torch.stack(mixed)])


def _shares(
    sources: Sequence[list[int]], frequency: Sequence[float], old_blank: int, blank: int
) -> Tensor:
    """Return biases that split a shared source's probability by frequency, so tokens do not tie."""
    totals: dict[tuple[int, ...], float] = defaultdict(float)
    for ids, count in zip(sources, frequency, strict=True):
        totals[tuple(ids)] += count
    shares = torch.tensor(
        [count / totals[tuple(ids)] for ids, count in zip(sources, frequency, strict=True)]
    ).log()
    for n, ids in enumerate(sources):
        if ids == [old_blank]:
            shares[n] = 0 if n == blank else shares[n] - _UNLIKE_BLANK
    return shares


def _romanised(text: str) -> str:
    """Romanise text, adding the inherent vowel a of bare Indic consonants, which anyascii omits."""
    letters = []
    for character, following in zip(text, f"{text[1:]} ", strict=False):
        latin = anyascii(character).lower()
        is_consonant = (
            ord(character) in _ABUGIDAS and character.isalpha() and latin[-1:] not in "aeiou"
        )
        is_bare = not unicodedata.category(following).startswith(
            "M"
        ) and "CHILLU" not in unicodedata.name(character, "")
        letters.append(latin + "a" * (is_consonant and is_bare))
    return "".join(letters)
