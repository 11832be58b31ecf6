"""The one door to ESPnet, whose releases 202511 and 202611 differ a little."""

import re
import sys
import warnings
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any

from asrtune.errors import UserError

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
_PROJECTION = re.compile(r"^encoder\.embed\.out\.(0\.)?")


def require(module: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # of calls that torch has deprecated
            return import_module(module)
    except ImportError as error:
        raise UserError(
            f"OWSM models need ESPnet ({error}). Install asrtune's extra `owsm`."
        ) from None


def stock_class(name: str) -> Any:
    """From its own module, since ESPnet's tasks take ten seconds to import."""
    return getattr(require(f"espnet2.{_CLASSES[name]}"), name)


def espnetez() -> Any:
    require("espnet2")
    if not find_spec("espnetez"):
        raise UserError(
            "engine: espnetez is a part of ESPnet 202511, and later releases have dropped it. "
            "Set up with Python 3.11, which gets that release, or leave `engine` unset."
        )
    keep_offline()
    return require("espnetez")


def keep_offline() -> None:
    """ESPnet's tasks import a phonemiser for speech synthesis, which then downloads NLTK's data."""
    sys.modules.setdefault("g2p_en", module_from_spec(ModuleSpec("g2p_en", None)))


def with_projection_named(weights: dict[str, Any], numbered: bool) -> dict[str, Any]:
    """202511 names the projection of `conv2d` `out.0`. 202611 names it `out`, and reads both."""
    prefix = "encoder.embed.out.0." if numbered else "encoder.embed.out."
    return {_PROJECTION.sub(prefix, name): value for name, value in weights.items()}
