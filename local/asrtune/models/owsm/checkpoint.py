"""Read and check an OWSM checkpoint's config and locate its files, without importing ESPnet."""

import shutil
from pathlib import Path
from typing import Any

import yaml

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.errors import UserError
from asrtune.files import write_text
from asrtune.models.source import META, inside, named_files, read_yaml
from asrtune.pickling import Rebuilt

CONFIG_KEY, WEIGHTS_KEY = "s2t_train_config", "s2t_model_file"
_CONFIG, _WEIGHTS, _PIECES, _STATISTICS = "config.yaml", "model.pth", "bpe.model", "feats_stats.npz"
_HALVINGS = {"conv2d": 2, "conv2d8": 3}  # how often each input layer halves the frame rate
_DEFAULT_HOP_SAMPLES, _DEFAULT_BINS = 128, 80  # of ESPnet's front end
_LONGEST_PIECE = 16

# The structure of the published models. None stands for a key that is absent.
_STRUCTURE: dict[str, tuple[Any, ...]] = {
    "encoder": ("e_branchformer", "e_branchformer_ctc"),
    "encoder_conf.input_layer": tuple(_HALVINGS),
    "encoder_conf.attention_layer_type": ("selfattn",),
    "encoder_conf.pos_enc_layer_type": ("abs_pos",),
    "encoder_conf.use_ffn": (True,),
    "encoder_conf.macaron_ffn": (True,),
    "encoder_conf.qk_norm": (None, False),
    "encoder_conf.use_linear_after_conv": (None, False),
    "encoder_conf.gate_activation": (None, "identity"),
    "decoder": (None, "transformer"),
    "decoder_conf.qk_norm": (None, False),
    "decoder_conf.normalize_before": (None, True),
    "promptencoder": (None, "transformer"),
    "frontend": ("default",),
    "frontend_conf.fs": (None, "16k", SAMPLE_RATE),
    "normalize": ("global_mvn",),
    "token_type": ("bpe",),
}
# The config keys that describe the model. The rest are training settings, not to be inherited.
_PARTS = (
    "frontend", "specaug", "normalize", "preencoder", "encoder", "postencoder", "promptencoder",
    "decoder", "ctc", "model", "preprocessor",
)  # fmt: skip
_MODEL_KEYS = {
    *_PARTS, *(f"{part}_conf" for part in _PARTS), "token_list", "token_type", "bpemodel",
    "input_size", "init", "use_preprocessor", "cleaner", "g2p", "non_linguistic_symbols",
}  # fmt: skip


class Checkpoint(Rebuilt):
    def __init__(self, folder: Path) -> None:
        self.folder, files = folder, named_files(folder)
        if WEIGHTS_KEY not in files:
            raise UserError(f"{folder / META} names no {WEIGHTS_KEY}.")
        self.weights, path = files[WEIGHTS_KEY], files[CONFIG_KEY]
        self.config = {key: value for key, value in read_yaml(path).items() if key in _MODEL_KEYS}
        _check_structure(read := self.config, path)
        try:
            self.pieces = inside(folder, read["bpemodel"])
            self.statistics = inside(folder, read["normalize_conf"]["stats_file"])
            self.config["token_list"] = self.tokens = list(map(_restored_token, read["token_list"]))
            self.window_seconds = float(read["preprocessor_conf"]["speech_length"])
        except (KeyError, TypeError) as error:
            raise UserError(f"{path} is not the config of an OWSM model: no {error}.") from None
        for file in (self.pieces, self.statistics):
            if not file.is_file():
                raise UserError(f"{path} names {file}, which is missing. Fetch the model again.")
        self.has_decoder: bool = read["encoder"] == "e_branchformer"
        self.hop_samples: int = self.conf("frontend").get("hop_length", _DEFAULT_HOP_SAMPLES)
        self.bins: int = self.conf("frontend").get("n_mels", _DEFAULT_BINS)
        self._halvings = _HALVINGS[self.conf("encoder")["input_layer"]]
        self.frame_samples: int = self.hop_samples * 2**self._halvings

    def conf(self, part: str) -> dict[str, Any]:
        return dict(self.config.get(f"{part}_conf") or {})

    def frames(self, samples: int) -> int:
        """Return the encoder's frame count. OWSM-CTC adds two, for the language and the task."""
        count = samples // self.hop_samples + 1
        for _ in range(self._halvings):
            count = (count - 1) // 2
        return count

    def copy_without_weights(self, folder: Path) -> Path:
        """Copy all files but the weights to `folder`, and return the path for the weights.

        The layout is flat, since ESPnet's downloader would mistake a token with the same name as
        one of the folders, such as `data`, for a path.
        """
        statistics = self.conf("normalize") | {"stats_file": _STATISTICS}
        config = self.config | {"bpemodel": _PIECES, "normalize_conf": statistics}
        meta = {"files": {WEIGHTS_KEY: _WEIGHTS}, "yaml_files": {CONFIG_KEY: _CONFIG}}
        for name, values in {_CONFIG: config, META: meta}.items():
            write_text(folder / name, yaml.dump(values, Dumper=yaml.CSafeDumper, sort_keys=False))
        shutil.copyfile(self.pieces, folder / _PIECES)
        shutil.copyfile(self.statistics, folder / _STATISTICS)
        return folder / _WEIGHTS


def _check_structure(config: dict[str, Any], path: Path) -> None:
    for dotted, allowed in _STRUCTURE.items():
        value: Any = config
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value not in allowed:
            raise UserError(
                f"{path}: {dotted} is {value}. asrtune runs models with the structure of "
                "OWSM v3.1, v3.2, v4 and OWSM-CTC."
            )


def _restored_token(token: str) -> str:
    """Restore a token that ESPnet's downloader mistook for a path and made absolute."""
    return Path(token).name if token.startswith("/") and len(token) > _LONGEST_PIECE else token
