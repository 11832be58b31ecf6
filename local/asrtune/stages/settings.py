"""An experiment's training and decoding settings, and whether its model can heed them."""

from collections.abc import Callable, Sequence
from pathlib import Path

from asrtune.config import OWN_ENGINE, DecodeConfig, TrainConfig
from asrtune.errors import UserError
from asrtune.layering import Layer, build, override_layer, read_layer
from asrtune.models.family import Family, Texts
from asrtune.models.registry import family_of
from asrtune.models.source import ModelSource
from asrtune.stages.experiment import Options


def read_settings(
    options: Options,
    root: Path,
    source: ModelSource,
    method: str | None,
    texts: Callable[[], Texts] | None,
) -> tuple[TrainConfig, DecodeConfig]:
    """The preset, then the user's file, then each --set."""
    family = family_of(source)
    train_layers, decode_layers = _given_layers(options)
    if method:
        train_layers.insert(0, read_layer(root / f"conf/train_{family.name}_{method}.yaml"))
    decode_layers[:0] = (
        (source.name, {"beam_size": family.beam_size}),
        read_layer(root / "conf/decode.yaml"),
    )
    confs = (values.get("model_conf") for _, values in train_layers)
    given = [key for conf in confs if isinstance(conf, dict) for key in conf]
    if defaults := family.default_conf(source.folder, options.lang or "", given, texts):
        train_layers.insert(0, (source.name, {"model_conf": defaults}))
    for origin, values in train_layers:
        if method and "lora" in values and (values["lora"] is None) != (method == "full"):
            raise UserError(f"{origin}: its `lora` does not agree with --method {method}.")
    train = build(TrainConfig, train_layers)
    build(family.settings, [(origin, v.get("model_conf", {})) for origin, v in train_layers])
    decode = build(DecodeConfig, decode_layers)
    _check_heeded(family, source, train, decode)
    _check_phases(train, options.set)
    return train, decode


def check_keys(options: Options) -> None:
    """Refuse the mistakes that show without the model."""
    train_layers, decode_layers = _given_layers(options)
    build(TrainConfig, train_layers)
    build(DecodeConfig, decode_layers)


def _given_layers(options: Options) -> tuple[list[Layer], list[Layer]]:
    """Return the user's own settings of training, and of decoding."""
    files = options.train_config, options.decode_config
    train_layers, decode_layers = ([read_layer(path)] if path else [] for path in files)
    for assignment in options.set:
        origin, values = override_layer(assignment)
        if isinstance(values.get("decode"), dict):
            decode_layers.append((origin, values["decode"]))
        elif values.keys() <= DecodeConfig.model_fields.keys() - TrainConfig.model_fields.keys():
            decode_layers.append((origin, values))
        else:
            train_layers.append((origin, values))
    return train_layers, decode_layers


def _check_heeded(
    family: Family, source: ModelSource, train: TrainConfig, decode: DecodeConfig
) -> None:
    """A setting that this model would ignore is refused."""
    keys = family.decoding_keys(source.folder)
    for key in decode.search.keys() - keys:
        how = "has no use for it" if keys else "is decoded greedily"
        raise UserError(f"{key}: {source.name} {how}. Leave it unset.")
    engines = (OWN_ENGINE, *family.engines)
    if train.engine not in engines:
        raise UserError(f"engine: {source.name} is trained by {' or '.join(engines)}.")
    if train.engine_conf and train.engine == OWN_ENGINE:
        raise UserError("engine_conf is for another library's trainer. Set `engine` too.")
    if train.engine != OWN_ENGINE and (train.phases or train.weights):
        raise UserError(f"phases and weights need `engine: {OWN_ENGINE}`.")


def _check_phases(train: TrainConfig, assignments: Sequence[str]) -> None:
    for assignment in assignments if train.phases else ():
        (key,) = override_layer(assignment)[1]
        if all(getattr(phase, key, None) is not None for phase in train.phases.values()):
            raise UserError(
                f"--set {assignment}: every phase has its own {key}. "
                f"Write --set phases.{next(iter(train.phases))}.{assignment}"
            )
