"""Stage 5: error rates of base against tuned."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from asrtune import __version__
from asrtune.corpus.kaldi import read_optional, read_values, write_values
from asrtune.corpus.overlap import Shared, counted, shared_with_training
from asrtune.corpus.references import TABLES, read_prepared
from asrtune.files import file_digest, read_record, write_record, write_text
from asrtune.progress import as_table
from asrtune.scoring.checks import check_rows
from asrtune.scoring.evaluation import evaluate
from asrtune.scoring.markdown import markdown
from asrtune.scoring.normalisers import BASIC, Normaliser, load_normaliser, require_english
from asrtune.scoring.report import base_and_tuned, summary
from asrtune.stages import decode, train
from asrtune.stages.checking import run_checks
from asrtune.stages.experiment import Experiment, new_languages, reference_folder
from asrtune.stages.history import has_history
from asrtune.stages.ledger import Ledger
from asrtune.stages.sets import record_of, require


def ledger(experiment: Experiment) -> Ledger:
    decode.ledger(experiment).require(4)
    names = require(experiment)
    files = [experiment.data / name / table for name in names for table in TABLES]
    files += [
        decode.hypotheses(experiment, s, name) for name in names for s in decode.systems(experiment)
    ]
    inputs = {
        "transcripts": [file_digest(file) for file in files if file.exists()],
        "model": read_record(experiment.folder / "train.json"),
        "checks": [experiment.decode.checks, experiment.decode.search],
        "history": _history(experiment, names[0])["history_known"],
        "normaliser": [experiment.options.normaliser, BASIC.name],
    }
    return Ledger(experiment.folder, "score", inputs, train.RESULTS)


def begin(experiment: Experiment) -> int:
    book = ledger(experiment)
    if book.is_done():
        _show(experiment)
        return 0
    tables = (experiment.data / name / "utt2lang" for name in require(experiment))
    langs = {lang for table in tables for lang in read_values(table).values()}
    require_english(experiment.options.normaliser, langs)
    load_normaliser(experiment.options.normaliser)  # a queued job may have no network to fetch it
    if book.open():
        return 1
    _show(experiment)
    return 0


def work(experiment: Experiment, job: int) -> None:
    training = read_record(experiment.folder / "train.json")
    libraries = {"asrtune": __version__} | {n: version(n) for n in ("torch", "transformers")}
    normaliser = load_normaliser(experiment.options.normaliser)
    overlaps = shared_with_training(experiment.data, require(experiment))
    sets = {
        name: _evaluate(experiment, name, normaliser, shared) for name, shared in overlaps.items()
    }
    results: dict[str, Any] = {
        "tag": experiment.tag,
        "model": experiment.source.model_dump(include={"name", "revision"}),
        "lang": experiment.lang,
        "method": experiment.method,
        "training": {key: training[key] for key in ("epochs_run", "steps", "improved")},
        "beam_size": experiment.decode.beam_size,
        "normaliser": normaliser.name,
        "versions": {"python": platform.python_version(), **libraries},
        "sets": sets,
        "checks": {c.key: c.as_dict() for c in run_checks(experiment, sets, normaliser)},
    }
    write_record(experiment.folder / "results.json", results)
    systems = base_and_tuned(next(iter(sets.values())))
    page = markdown(experiment.tag, _facts(results), sets, systems, results["checks"])
    write_text(experiment.folder / "RESULTS.md", page)
    from asrtune.stages.reporting import write_report  # which a rerun need not import

    named = results | {"model": results["model"] | {"name": experiment.source.label}}
    write_report(experiment, results, _facts(named), normaliser)


def finish(experiment: Experiment) -> None:
    ledger(experiment).close()
    _show(experiment)


def _evaluate(
    experiment: Experiment, name: str, normaliser: Normaliser, shared: Shared
) -> dict[str, Any]:
    data, copy = experiment.data / name, reference_folder(experiment.folder, name)
    for table in (*TABLES, "utt2digest"):
        write_values(copy / table, read_optional(data / table))
    write_values(copy / "seen", dict.fromkeys(shared["sentence"], ""))
    systems = {
        s: read_values(decode.hypotheses(experiment, s, name)) for s in decode.systems(experiment)
    }
    folders = {system: experiment.folder / "score" / system / name for system in systems}
    seen, new = set(shared["sentence"]), new_languages(experiment.folder)
    results = evaluate(read_prepared(copy), systems, normaliser, seen, folders, new)
    return results | {"shared_with_training": counted(shared)} | _history(experiment, name)


def _history(experiment: Experiment, name: str) -> dict[str, Any]:
    left_out = record_of(experiment).get("seen", {}).get(name, 0)
    return {"seen_clips": left_out, "history_known": has_history(experiment.source)}


def _facts(results: Mapping[str, Any]) -> list[str]:
    model, training = results["model"], results["training"]
    return [
        f"base model: {model['name']}, revision {model['revision']}",
        f"language: {results['lang']}; method: {results['method']}",
        f"epochs: {training['epochs_run']:g}; steps: {training['steps']}",
        f"beam size: {results['beam_size']}; normaliser: {results['normaliser']}",
        "base and tuned hear each clip as stock runtimes present it",
        "environment: " + ", ".join(f"{name} {v}" for name, v in results["versions"].items()),
    ]


def _show(experiment: Experiment) -> None:
    results = read_record(experiment.folder / "results.json")
    for name, scores in results["sets"].items():
        print(f"\n{summary(name, scores, base_and_tuned(scores))}")
    print("", *map(str.rstrip, as_table(check_rows(results["checks"].values()))), sep="\n")
    print(f"\nModel:   {experiment.folder / 'model'}\nReport:  {experiment.folder / 'report.html'}")
