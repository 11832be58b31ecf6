"""The stage of `asrtune evaluate`: each candidate transcribes the test set, and they are ranked."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import read_optional, read_values
from asrtune.corpus.references import read_prepared
from asrtune.errors import UserError
from asrtune.experiment import sets
from asrtune.experiment.candidates import by_label
from asrtune.experiment.decode_jobs import Task, details, end_jobs, plan_jobs, run_job
from asrtune.experiment.definition import Experiment, judged_by_characters
from asrtune.experiment.history import trained_on
from asrtune.experiment.stage_cache import StageCache
from asrtune.export import format_of
from asrtune.files import file_digest, write_record, write_text
from asrtune.models.hypothesis import read_hypotheses
from asrtune.scoring.alignment import write_alignments
from asrtune.scoring.evaluation import score_systems
from asrtune.scoring.markdown import ranking_markdown
from asrtune.scoring.normalisers import load_normaliser, require_english
from asrtune.scoring.ranking import rank
from asrtune.stages import train


def begin(experiment: Experiment) -> int:
    sets.require(experiment)
    tasks = list(_tasks(experiment).values())
    require_english(experiment.options.normaliser, {clip.lang for clip in tasks[0].clips})
    if not _stage_cache(experiment).open():
        return 0
    if not (jobs := plan_jobs(experiment, tasks)):
        finish(experiment)
    return jobs


def work(experiment: Experiment, job: int) -> None:
    run_job(experiment, _tasks(experiment).values(), job)


def finish(experiment: Experiment) -> None:
    for text, task in _tasks(experiment).items():
        task.write(text)
    _rank(experiment)
    end_jobs(experiment)
    _stage_cache(experiment).close()


def _tasks(experiment: Experiment) -> dict[Path, Task]:
    """Return the decoding tasks, keyed by the file of their hypotheses."""
    # A clip that any candidate was trained on is left out for all, so that all get the same test.
    seen, tasks = _seen(experiment), {}
    if not (clips := [u for u in experiment.utterances("test") if u.id not in seen]):
        raise UserError("These models were trained on every clip of the corpus. Give other clips.")
    for number, (label, model) in enumerate(by_label(experiment).items(), 1):
        name = f"{number}_" + re.sub(r"[^\w.-]+", "_", label)
        tasks[experiment.folder / "decode" / name / "text"] = Task(label, model, clips)
    return tasks


def _seen(experiment: Experiment) -> dict[str, str]:
    return read_optional(experiment.data / "test" / sets.SEEN)


def _rank(experiment: Experiment) -> None:
    from asrtune.experiment.reports import write_ranking_report  # late, so jobs skip the import

    tasks = _tasks(experiment)
    texts = {task.label: text for text, task in tasks.items()}
    clips = {u.id: u for u in next(iter(tasks.values())).clips}
    references = read_prepared(experiment.data / "test").only(clips)
    hypotheses = {label: read_values(text) for label, text in texts.items()}
    normaliser = load_normaliser(experiment.options.normaliser)
    scores = score_systems(references, hypotheses, normaliser, ())
    new = set.intersection(*(result.failed_languages() for result in scores.values()))
    new.update(*map(judged_by_characters, experiment.candidates))
    scores = {label: result.with_new_languages(new) for label, result in scores.items()}
    results = rank(references, scores, hypotheses, normaliser) | _conditions(experiment, clips)
    for row, about in zip(results["models"], _models(experiment), strict=True):
        row.update(about)
    for label, text in texts.items():
        folder = experiment.folder / "score" / text.parent.name
        write_alignments(folder, scores[label], references.speakers)
    write_text(experiment.folder / "RESULTS.md", ranking_markdown(experiment.tag, results))
    write_ranking_report(experiment, results, scores, clips)
    write_record(experiment.folder / "results.json", results)


def _conditions(experiment: Experiment, clips: Mapping[str, Utterance]) -> dict[str, Any]:
    return {
        "lang": experiment.lang,
        "audio_seconds": round(sum(u.seconds for u in clips.values()), 2),
        "seen_clips": len(experiment.utterances("test")) - len(clips),
    }


def _models(experiment: Experiment) -> Iterator[dict[str, Any]]:
    seen = _seen(experiment)
    sounds = [seen[u.id].split() for u in experiment.utterances("test") if u.id in seen]
    for text, task in _tasks(experiment).items():
        model = task.model
        trained = trained_on(model.source)
        yield model.source.model_dump(include={"name", "revision"}) | {
            "beam_size": model.decode.beam_size,
            "seconds": round(
                sum(found.seconds for found in read_hypotheses(details(text)).values()), 3
            ),
            "seen_clips": sum(not trained.isdisjoint(some) for some in sounds) if trained else 0,
            "history_known": trained is not None,
            "trainable": not format_of(model.source),
        }


def _stage_cache(experiment: Experiment) -> StageCache:
    tasks = list(_tasks(experiment).values())
    inputs = {
        "models": [(task.label, task.cache().folder.name) for task in tasks],
        "clips": [clip.id for clip in tasks[0].clips],
        "references": sorted(map(file_digest, (experiment.data / "test").glob("[tu]*"))),
        "normaliser": load_normaliser(experiment.options.normaliser).name,
    }
    return StageCache(experiment.folder, "evaluate", inputs, ["decode", *train.RESULTS])
