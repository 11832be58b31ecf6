"""Stage 5: compare the error rates of the base and the tuned model, and write the reports."""

import platform
from collections.abc import Collection, Iterator, Mapping
from importlib.metadata import version
from typing import Any

from asrtune import __version__
from asrtune.corpus.kaldi import read_optional, read_values, write_values
from asrtune.corpus.overlap import Shared, counted, shared_with_training
from asrtune.corpus.references import TABLES, read_prepared
from asrtune.experiment import check_sets
from asrtune.experiment.decode_jobs import COMPARED, details, hypotheses_file, system_names
from asrtune.experiment.definition import Experiment, new_languages, reference_folder
from asrtune.experiment.history import has_history
from asrtune.experiment.sets import record_of, require
from asrtune.experiment.stage_cache import StageCache
from asrtune.files import file_digest, read_record, write_record, write_text
from asrtune.models.hypothesis import Hypothesis, read_hypotheses
from asrtune.models.metadata import ModelMetadata
from asrtune.progress import as_table, format_duration
from asrtune.scoring.checks import Check, Cue, check_rows, has_words, median_boundary_error
from asrtune.scoring.error_rate import score
from asrtune.scoring.evaluation import evaluate
from asrtune.scoring.markdown import markdown
from asrtune.scoring.normalisers import BASIC, Normaliser, load_normaliser, require_english
from asrtune.scoring.summary import base_and_tuned, summary
from asrtune.stages import decode, train

BaseAndTuned = list[dict[str, Hypothesis]]  # those of the base model, and of the tuned one


def stage_cache(experiment: Experiment) -> StageCache:
    decode.stage_cache(experiment).require(4)
    names = require(experiment)
    files = [experiment.data / name / table for name in names for table in TABLES]
    files += [
        hypotheses_file(experiment, s, name) for name in names for s in system_names(experiment)
    ]
    inputs = {
        "transcripts": [file_digest(file) for file in files if file.exists()],
        "model": read_record(experiment.folder / "train.json"),
        "checks": [experiment.decode.checks, experiment.decode.search],
        "history": _history(experiment, names[0])["history_known"],
        "normaliser": [experiment.options.normaliser, BASIC.name],
    }
    return StageCache(experiment.folder, "score", inputs, train.RESULTS)


def begin(experiment: Experiment) -> int:
    cached = stage_cache(experiment)
    if cached.is_done():
        _show(experiment)
        return 0
    tables = (experiment.data / name / "utt2lang" for name in require(experiment))
    langs = {lang for table in tables for lang in read_values(table).values()}
    require_english(experiment.options.normaliser, langs)
    load_normaliser(experiment.options.normaliser)  # a queued job may have no network to fetch it
    if cached.open():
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
    from asrtune.experiment.reports import write_report  # late, so a rerun skips the import

    named = results | {"model": results["model"] | {"name": experiment.source.label}}
    write_report(experiment, results, _facts(named), normaliser)


def finish(experiment: Experiment) -> None:
    stage_cache(experiment).close()
    _show(experiment)


def _evaluate(
    experiment: Experiment, name: str, normaliser: Normaliser, shared: Shared
) -> dict[str, Any]:
    data, copy = experiment.data / name, reference_folder(experiment.folder, name)
    for table in (*TABLES, "utt2digest"):
        write_values(copy / table, read_optional(data / table))
    write_values(copy / "seen", dict.fromkeys(shared["sentence"], ""))
    systems = {
        s: read_values(hypotheses_file(experiment, s, name)) for s in system_names(experiment)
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
        "base and tuned decode each clip as stock runtimes present it",
        "environment: " + ", ".join(f"{name} {v}" for name, v in results["versions"].items()),
    ]


def _show(experiment: Experiment) -> None:
    results = read_record(experiment.folder / "results.json")
    for name, scores in results["sets"].items():
        print(f"\n{summary(name, scores, base_and_tuned(scores))}")
    print("", *map(str.rstrip, as_table(check_rows(results["checks"].values()))), sep="\n")
    print(f"\nModel:   {experiment.folder / 'model'}\nReport:  {experiment.folder / 'report.html'}")


def run_checks(
    experiment: Experiment, sets: Mapping[str, Any], normaliser: Normaliser
) -> Iterator[Check]:
    """Yield the regression checks of tuned against base. `sets` has the test sets' scores."""
    cues = check_sets.cues(experiment)
    if check_sets.NON_SPEECH in cues:
        pair = _pair(experiment, check_sets.NON_SPEECH)
        invented = (sum(has_words(t.text) for t in found.values()) for found in pair)
        title = f"words invented, in {len(pair[0])} windows with no speech"
        yield Check("invented", title, "", *invented)
    if check_sets.LONG in cues:
        pair, new = _pair(experiment, check_sets.LONG), new_languages(experiment.folder)
        yield from _long_form(cues[check_sets.LONG], pair, experiment.lang, normaliser, new)
    names = [*sets, *[check_sets.LONG] * (check_sets.LONG in cues)]
    by_system = list(zip(*(_pair(experiment, name) for name in names), strict=True))
    loops = (sum(t.looped for found in each for t in found.values()) for each in by_system)
    count = sum(map(len, by_system[0]))
    yield Check("loops", f"loops, in {count} test clips and recordings", "", *loops)
    trained = ModelMetadata.read(experiment.folder / "model").languages
    for name, scores in sets.items():
        for lang, group in scores["base"]["by"]["language"].items():
            if lang != experiment.lang:
                metric, how = group["metric"], "" if lang in trained else ", not trained on"
                rates = (scores[s]["by"]["language"][lang][metric] for s in COMPARED)
                title = f"{metric.upper()} in {lang}{how} ({name})"
                yield Check(f"{name}/{lang}", title, "%", *rates)


def _long_form(
    cues: Mapping[str, list[Cue]],
    pair: BaseAndTuned,
    lang: str,
    normaliser: Normaliser,
    new: Collection[str],
) -> Iterator[Check]:
    said = {key: " ".join(text for text, _, _ in some) for key, some in cues.items()}
    texts = ({key: t.text for key, t in found.items()} for found in pair)
    scores = [score(said, some, lang, normaliser).with_new_languages(new) for some in texts]
    length = format_duration(sum(some[-1][2] for some in cues.values()))
    title = f"{scores[0].metric.upper()}, on {length} of long recordings"
    yield Check("long_form", title, "%", *(round(s.error_rate, 2) for s in scores))
    base, tuned = (
        median_boundary_error(cues, {k: t.segments or t.words for k, t in found.items()}, lang)
        for found in pair
    )
    if base is not None and tuned is not None:
        yield Check("boundary_error", "median error of their cue boundaries", "s", base, tuned)


def _pair(experiment: Experiment, name: str) -> BaseAndTuned:
    texts = (hypotheses_file(experiment, system, name) for system in COMPARED)
    return [read_hypotheses(details(text)) for text in texts]
