"""The list of supported model families. Importing it does not import torch."""

from asrtune.errors import UserError
from asrtune.models.ctc.family import Ctc
from asrtune.models.family import Family
from asrtune.models.owsm.family import Owsm
from asrtune.models.source import ModelSource
from asrtune.models.whisper.family import Whisper

FAMILIES: list[Family] = [Whisper(), Ctc(), Owsm()]


def family_of(source: ModelSource) -> Family:
    """Return a model's family, judged by the checkpoint's files and never by its name."""
    for family in FAMILIES:
        if family.recognises(source.folder):
            return family
    names = ", ".join(family.name for family in FAMILIES)
    raise UserError(f"{source.name} is not a model of a supported family ({names}).")
