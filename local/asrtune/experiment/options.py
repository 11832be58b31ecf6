"""Resolves the options of run.sh, with those of earlier runs, into an `Experiment`."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from asrtune.config import OWN_ENGINE, DecodeConfig, TrainConfig
from asrtune.corpus.source import Source
from asrtune.errors import UserError
from asrtune.experiment import recipe_corpus
from asrtune.experiment.definition import MODELS, Experiment, Options
from asrtune.export import chosen_formats
from asrtune.jobs.resources import core_count, visible_gpus
from asrtune.language import standard_code
from asrtune.layering import (
    Layer,
    anchored_model,
    anchored_override,
    build,
    override_layer,
    read_layer,
)
from asrtune.models.family import Family, Texts
from asrtune.models.registry import family_of
from asrtune.models.resolving import resolve_model
from asrtune.models.source import ModelSource
from asrtune.recipe import is_clone

_DATA_KEYS = {"data", "train_data", "valid_data", "test_data"}
_PATH_KEYS = {"train_config", "decode_config"}
_NAMING_KEYS = ("model", "method", "lang")
_NO_OPTIONS = {"cwd", "fetched", "recipe_defaults"}
_METHODS = ("lora", "full")
_MAX_DEFAULT_JOBS = 16
_DEMO_LANG, _DEMO_FOLDER = "it", "asrtune_demo"


def configure(root: Path, pairs: Sequence[str], stage: int = 1) -> Experiment:
    """Build the experiment from `name=value` pairs. `root` holds run.sh; `stage` runs first."""
    given = parse_pairs(pairs)
    recipe, chosen_workdir = given.pop("recipe", root), given.pop("workdir", None)
    workdir = Path(chosen_workdir or ".").resolve()
    method = None
    if given.keys() & _DATA_KEYS:
        options = _fresh(given, Path(recipe))
    else:
        earlier = _earlier(workdir, given)
        if not earlier and not Path(recipe, "local/data.sh").exists():
            recipe = root / "egs/demo"
            if not chosen_workdir:  # an installed package is no place for results
                workdir = recipe if is_clone(root) else workdir / _DEMO_FOLDER
            earlier = _earlier(workdir, given)
            if given.get("lang", _DEMO_LANG) != _DEMO_LANG:
                raise UserError("Nothing is prepared here yet. Name your corpus with --data.")
        if earlier:
            edited = _edited_defaults(earlier.options, Path(recipe))
            caps = _usual_caps(earlier.options) if stage == 1 else {}
            options = _continued(earlier, caps | edited | given)
        else:
            options = _fresh(given, Path(recipe))
        if earlier and all(
            getattr(options, k) == getattr(earlier.options, k) for k in _NAMING_KEYS
        ):
            method = earlier.method
    if options.recipe and stage == 1:
        options = options.model_copy(
            update={"fetched": recipe_corpus.folder_name(options, workdir)}
        )
    return _resolve(options, root, workdir, method, stage)


def inherited(experiment: Experiment, pairs: Sequence[str]) -> str:
    """Return the options in force that the command did not give, as they would be typed."""
    given, options = parse_pairs(pairs), experiment.options
    words: list[str] = []
    for name in options.model_dump(exclude=_NO_OPTIONS, exclude_defaults=True):
        value = getattr(options, name)
        for item in value if isinstance(value, tuple) else [value]:
            if name not in given or (name == "set" and item not in given[name]):
                words += f"--{name}", str(item)
    return shlex.join(words)


def parse_pairs(pairs: Sequence[str]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name, _, value in (pair.partition("=") for pair in pairs):
        if name in _DATA_KEYS:  # repeated, or as ESPnet lists them: "a.csv b.csv"
            several = not os.path.exists(value) and all(map(os.path.exists, value.split()))
            given.setdefault(name, []).extend(value.split() if several else [value])
        elif name == "tier":
            given.setdefault(name, []).append(value)
        elif name == "set":
            given.setdefault(name, []).append(anchored_override(value, Path.cwd()))
        else:
            given[name] = value
    return _absolute(given, Path.cwd())


def _absolute(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    def path(text: str) -> Path:
        return Path(os.path.abspath(folder / os.path.expanduser(text)))

    values = values | {key: path(values[key]) for key in _PATH_KEYS & values.keys()}
    for key in _DATA_KEYS & values.keys():
        texts = values[key] if isinstance(values[key], list) else [values[key]]
        values[key] = list(dict.fromkeys(Source.parse(str(text), folder) for text in texts))
    if "model" in values:
        values["model"] = anchored_model(values["model"], folder)
    if "lang" in values:
        values["lang"] = standard_code(str(values["lang"]))
    return values


def _earlier(workdir: Path, given: dict[str, Any]) -> Experiment | None:
    named = Experiment.named(workdir, checked_tag(given["tag"])) if "tag" in given else None
    return named or Experiment.last_prepared(workdir)


def _fresh(given: dict[str, Any], recipe: Path) -> Options:
    """Build new options on the recipe's defaults. A given corpus replaces the recipe's own."""
    origin, typed = _recipe_defaults(recipe)
    defaults = _absolute(dict(typed), recipe)
    if given.keys() & _DATA_KEYS:
        defaults = {key: value for key, value in defaults.items() if key not in _DATA_KEYS}
    elif not defaults.keys() & _DATA_KEYS:
        given = given | {"recipe": recipe.resolve()}
    rest = {"cwd": Path.cwd(), "recipe_defaults": typed}
    return build(Options, [(origin, defaults), ("options", given | rest)])


def _recipe_defaults(recipe: Path) -> Layer:
    path = recipe / "conf/recipe.yaml"
    origin, values = read_layer(path) if path.exists() else (str(path), {})
    return origin, {key: value for key, value in values.items() if value is not None}


def _edited_defaults(earlier: Options, recipe: Path) -> dict[str, Any]:
    """Return the values of conf/recipe.yaml that changed since the last run, to count as given."""
    origin, typed = _recipe_defaults(recipe)
    if not (typed and earlier.recipe_defaults):
        return {}
    values = _absolute(dict(typed), recipe)
    build(Options, [(origin, values)])
    old, unset = earlier.recipe_defaults, Options()
    edited = {key: values[key] for key in typed if typed[key] != old.get(key)}
    edited |= {key: getattr(unset, key) for key in old.keys() - typed.keys()}
    if edited.keys() & _DATA_KEYS:
        edited |= {key: values.get(key, ()) for key in _DATA_KEYS}
        edited["recipe"] = None if values.keys() & _DATA_KEYS else recipe.resolve()
    return edited | {"recipe_defaults": typed}


def _usual_caps(earlier: Options) -> dict[str, Any]:
    """Return the recipe's clip caps. A trial's caps last only until stage 1 runs again."""
    return {key: earlier.recipe_defaults.get(key) for key in ("max_train_clips", "max_eval_clips")}


def _continued(earlier: Experiment, given: dict[str, Any]) -> Options:
    """Merge `given` into earlier options. A new model, method or language gets a new tag."""
    old = earlier.options.model_dump()
    was = old | {"method": earlier.method}
    if any(given.get(key, was[key]) != was[key] for key in _NAMING_KEYS):
        old["tag"] = None
    overrides = {text.partition("=")[0]: text for text in old["set"]}
    if given.get("method") == "full":
        overrides = {key: text for key, text in overrides.items() if not key.startswith("lora")}
    for text in given.get("set", []):
        overrides.pop(text.partition("=")[0], None)
    merged = [*overrides.values(), *given.get("set", [])]
    return build(Options, [("options", old | given | {"set": merged})])


def _resolve(
    options: Options, root: Path, workdir: Path, method: str | None, stage: int
) -> Experiment:
    """Check the options and build the experiment. `method` is that of a continued experiment."""
    if options.data and options.train_data:
        raise UserError("Give --data, a corpus to be split, or --train_data, but not both.")
    if not (options.data or options.train_data or options.recipe):
        raise UserError("There is nothing to train on. Add --data or --train_data.")
    if options.lang is None:
        raise UserError("Name the language of the recordings, as in --lang sv.")
    settings = partial(_experiment, options, root, workdir)
    method = options.method or method
    draft = settings(method)
    texts = cache(partial(_training_texts, draft, stage))
    if not method and draft.train.lora:  # the user's LoRA settings imply the method
        method = "lora"
    elif not method:
        conf = settings(None, draft.source, texts).train.model_conf
        method = draft.family.default_method(draft.source.folder, conf, texts)
    return settings(method, draft.source, texts)


def _training_texts(experiment: Experiment, stage: int) -> Texts:
    """Return the texts of the rows that may be trained on, fetching a recipe's corpus if needed."""
    from asrtune.experiment import reading

    if experiment.options.recipe and stage == 1:
        recipe_corpus.fetch(experiment)
    elif experiment.options.recipe and not recipe_corpus.corpus_folder(experiment).exists():
        raise UserError("The recipe's corpus is not fetched yet. Run with --stage 1.")
    rows = reading.read(experiment).corpus.rows
    return [(row.text, row.lang) for row in rows if row.split in ("", "train")]


def _experiment(
    options: Options,
    root: Path,
    workdir: Path,
    method: str | None,
    resolved: ModelSource | None = None,
    texts: Callable[[], Texts] | None = None,
) -> Experiment:
    """Build an experiment. Without `texts` it is a draft, good only for reading the corpus."""
    assert options.lang
    model = Path(options.model)
    stem = model.name.removesuffix(".zip")
    name = re.sub(r"[^\w.-]+", "_", stem).lstrip(".-").replace("JOB", "job")
    tags = [options.tag or f"{name}_{m}_{options.lang}" for m in ([method] if method else _METHODS)]
    tag = checked_tag(tags[0])
    if (workdir / "exp" / tag / ".evaluate.json").exists():
        raise UserError(f"exp/{tag} holds the results of `asrtune evaluate`. Give another --tag.")
    if method and model.is_absolute() and model.resolve().is_relative_to(workdir / "exp" / tag):
        raise UserError(f"--model is in exp/{tag}, which this run rewrites. Give another --tag.")

    earlier = next(filter(None, (Experiment.named(workdir, tag) for tag in tags)), None)
    known = earlier.source if earlier else resolved
    check_keys(options)  # before a model is fetched or unpacked
    source = resolve_model(options.model, workdir / MODELS, known)
    train, decode = read_settings(options, root, source, method, texts)
    chosen_formats(options.export, source, method or "")  # refuse a bad --export up front
    fixed = {s.name: s for s in [*(earlier.scorers if earlier else []), source]}
    scorers = [
        resolve_model(name, workdir / MODELS, fixed.get(name))
        for name in (dict.fromkeys(train.quality.models or [source.name]) if train.quality else [])
    ]
    present = len(visible_gpus()) if options.ngpu is None else options.ngpu
    ngpu = min(present, 1) if train.engine != OWN_ENGINE and options.ngpu is None else present
    if train.engine != OWN_ENGINE and max(ngpu, options.num_nodes) > 1:
        raise UserError(
            f"engine: {train.engine} runs on one GPU. Leave out --ngpu and --num_nodes."
        )
    return Experiment(
        options=options,
        workdir=workdir,
        tag=tag,
        lang=options.lang,
        method=method or "",
        source=source,
        scorers=tuple(scorers),
        train=train,
        decode=decode,
        nj=options.nj or default_jobs(),
        ngpu=ngpu,
    )


def default_jobs() -> int:
    return min(core_count(), _MAX_DEFAULT_JOBS)


def checked_tag(tag: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", tag) or "JOB" in tag:  # `$cmd` replaces JOB in log names
        raise UserError(f"--tag {tag}: use letters, digits and . _ + -, and not the word JOB.")
    return tag


def read_settings(
    options: Options,
    root: Path,
    source: ModelSource,
    method: str | None,
    texts: Callable[[], Texts] | None,
) -> tuple[TrainConfig, DecodeConfig]:
    """Build the settings from the preset, then the user's file, then each --set. The last wins."""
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
    _check_supported(family, source, train, decode)
    _check_phases(train, options.set)
    return train, decode


def check_keys(options: Options) -> None:
    """Raise an error for the mistakes in the settings that can be found without the model."""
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


def _check_supported(
    family: Family, source: ModelSource, train: TrainConfig, decode: DecodeConfig
) -> None:
    """Raise an error for a setting that this model would ignore."""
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
