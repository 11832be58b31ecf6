"""Builds the experiment of `asrtune evaluate`, which compares models and trains none."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from asrtune.config import DecodeConfig, TrainConfig
from asrtune.decoding.loading import decoding_conf
from asrtune.errors import UserError
from asrtune.experiment.definition import MODELS, Experiment, Options
from asrtune.experiment.options import checked_tag, default_jobs, parse_pairs
from asrtune.export import format_of
from asrtune.jobs.resources import visible_gpus
from asrtune.layering import build
from asrtune.models.registry import FAMILIES, family_of
from asrtune.models.resolving import model_named, resolve_model
from asrtune.models.source import ModelSource


def configure(pairs: Sequence[str]) -> Experiment:
    """Build the experiment from options given as `name=value`. Nothing comes from earlier runs."""
    typed = [pair.removeprefix("model=") for pair in pairs if pair.startswith("model=")]
    given = parse_pairs([pair for pair in pairs if not pair.startswith("model=")])
    folder = results_folder(given["lang"], given.pop("workdir", None), given.get("tag"))
    if (folder / "experiment.json").exists():
        raise UserError(f"{folder} holds a training experiment. Give another --tag.")
    beam = {"beam_size": given.pop("beam_size")} if "beam_size" in given else {}
    decode = build(DecodeConfig, [("options", beam)])
    given["set"] = [f"{k}={v}" for k, v in beam.items()]
    options = build(Options, [("options", given | {"cwd": Path.cwd()})])
    workdir, lang = folder.parents[1], given["lang"]
    ngpu = len(visible_gpus()) if options.ngpu is None else options.ngpu
    names = dict.fromkeys(model_named(name, workdir) for name in typed)
    candidates = [_fetched(name, workdir, lang) for name in names]
    candidates = candidates or list(_suggested(workdir, lang, on_gpu=ngpu > 0))
    if not candidates:
        raise UserError("No model could be fetched. Name one that is here with --model.")
    return Experiment(
        options=options,
        workdir=workdir,
        tag=folder.name,
        lang=lang,
        method="",
        source=candidates[0],
        candidates=tuple(candidates),
        train=TrainConfig(),
        decode=decode,
        nj=options.nj or default_jobs(),
        ngpu=ngpu,
    )


def results_folder(lang: str, workdir: str | Path | None, tag: str | None) -> Path:
    return Path(workdir or ".").resolve() / "exp" / checked_tag(tag or f"evaluate_{lang}")


def by_label(experiment: Experiment) -> dict[str, Experiment]:
    """Return an experiment for each candidate, with that as its base model, by unique label."""
    alone, counts = {}, Counter[str]()
    for source in experiment.candidates:
        counts[source.label] += 1
        label = source.label + (f" ({counts[source.label]})" if counts[source.label] > 1 else "")
        form, decode = format_of(source), experiment.decode
        if not experiment.options.set:  # `set` holds only --beam_size, if that was given
            decode = DecodeConfig(beam_size=(form or family_of(source)).beam_size)
        elif not form and "beam_size" not in family_of(source).decoding_keys(source.folder):
            decode = DecodeConfig()
        conf = {} if form else decoding_conf(source, experiment.lang)
        alone[label] = experiment.with_model(source, conf, decode)
    return alone


def _suggested(workdir: Path, lang: str, on_gpu: bool) -> Iterator[ModelSource]:
    for name in (name for family in FAMILIES for name in family.suggestions(lang, on_gpu)):
        try:
            yield _fetched(name, workdir, lang)
        except UserError:
            print(f"{name} could not be fetched, and is left out.", file=sys.stderr)


def _fetched(name: str, workdir: Path, lang: str) -> ModelSource:
    source = resolve_model(name, workdir / MODELS)
    if not (form := format_of(source)):
        source.fetch_weights(family_of(source).extra_weights(decoding_conf(source, lang)))
    elif lacking := form.lacks():
        raise UserError(f"{source.name} needs {lacking}.")
    return source
