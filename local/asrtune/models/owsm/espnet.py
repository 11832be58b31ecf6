"""Import ESPnet, which is an optional dependency."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any

from rapidfuzz.distance import Levenshtein

from asrtune.errors import UserError

RELEASE = "202511"
_CLASSES = {
    "CTC": "asr.ctc",
    "DefaultFrontend": "asr.frontend.default",
    "EBranchformerCTCEncoder": "asr.encoder.e_branchformer_ctc_encoder",
    "EBranchformerEncoder": "asr.encoder.e_branchformer_encoder",
    "ESPnetS2TCTCModel": "s2t.espnet_ctc_model",
    "ESPnetS2TModel": "s2t.espnet_model",
    "GlobalMVN": "layers.global_mvn",
    "SpecAug": "asr.specaug.specaug",
    "TransformerDecoder": "asr.decoder.transformer_decoder",
    "TransformerEncoder": "asr.encoder.transformer_encoder",
}


def require(module: str) -> Any:
    """Import a module of ESPnet, with no network, or say how to install it."""
    try:
        # The warnings are of calls that torch has deprecated.
        with warnings.catch_warnings(action="ignore"), _without_phonemiser():
            return import_module(module)
    except ImportError as error:
        raise UserError(
            f"OWSM models need ESPnet ({error}). Install asrtune's extra `owsm`, and then run: "
            f"pip install --no-deps espnet=={RELEASE}"
        ) from None


def stock_class(name: str) -> Any:
    """Import an ESPnet class from its own module, as ESPnet's tasks take ten seconds to import."""
    return getattr(require(f"espnet2.{_CLASSES[name]}"), name)


def espnetez() -> Any:
    """Import ESPnet's simple trainer, which imports all of ESPnet's tasks.

    Two of their libraries have to be compiled, and are not installed. Only speech synthesis uses
    pyworld, and RapidFuzz computes the one function of editdistance that ESPnet calls.
    """
    for name, members in {"pyworld": {}, "editdistance": {"eval": Levenshtein.distance}}.items():
        if name not in sys.modules and not find_spec(name):
            _substitute(name, **members)
    return require("espnetez")


@contextmanager
def _without_phonemiser() -> Iterator[None]:
    """Stub out g2p_en, which ESPnet imports for speech synthesis and which downloads NLTK data."""
    is_imported = "g2p_en" in sys.modules
    _substitute("g2p_en")
    try:
        yield
    finally:
        if not is_imported:
            del sys.modules["g2p_en"]


def _substitute(name: str, **members: Any) -> None:
    module = module_from_spec(ModuleSpec(name, None))
    vars(module).update(members)
    sys.modules.setdefault(name, module)
