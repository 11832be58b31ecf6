"""The stage of `asrtune evaluate`: each candidate transcribes the test set, and they are ranked."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import read_optional, read_values
from asrtune.corpus.references import read_prepared
from asrtune.errors import UserError
from asrtune.experiment import sets
from asrtune.experiment.candidates import by_label
from asrtune.experiment.decode_jobs import (
    Decoder,
    JobCount,
    Task,
    base_hypotheses_file,
    decoding_seconds,
    details,
    job_count,
    load,
)
from asrtune.experiment.definition import Experiment, judged_by_characters
from asrtune.experiment.history import trained_on
from asrtune.experiment.stage_cache import StageCache
from asrtune.export import format_of
from asrtune.files import file_digest, write_record, write_text
from asrtune.models.hypothesis import Hypothesis
from asrtune.progress import Meter
from asrtune.scoring.alignment import write_alignments
from asrtune.scoring.evaluation import score_systems
from asrtune.scoring.markdown import ranking_markdown
from asrtune.scoring.normalisers import load_normaliser, require_english
from asrtune.scoring.ranking import rank
from asrtune.stages import train


def begin(experiment: Experiment) -> int:
    sets.require(experiment)
    tasks = list(_tasks(experiment))
    require_english(experiment.options.normaliser, {clip.lang for clip in tasks[0][1].clips})
    if not _stage_cache(experiment).open():
        return 0
    for _, task in tasks:
        task.restore()
    if due := [(alone, task) for alone, task in tasks if not task.text.exists()]:
        counts = (job_count(alone, alone.source.folder, len(task.clips)) for alone, task in due)
        return _jobs(experiment).settle(lambda: min(counts))
    _conclude(experiment)
    return 0


def work(experiment: Experiment, job: int) -> None:
    for alone, task in _tasks(experiment):
        if task.is_due(job):
            task.decode(_decoder(alone), job, _jobs(experiment).read())


def finish(experiment: Experiment) -> None:
    for _, task in _tasks(experiment):
        task.gather(_jobs(experiment).read())
    _conclude(experiment)


def _tasks(experiment: Experiment) -> Iterator[tuple[Experiment, Task]]:
    """A clip that any candidate was trained on is left out for all, so that all get one test."""
    seen = _seen(experiment)
    if not (clips := [u for u in experiment.utterances("test") if u.id not in seen]):
        raise UserError("These models were trained on every clip of the corpus. Give other clips.")
    for number, (label, alone) in enumerate(by_label(experiment).items(), 1):
        name = f"{number}_" + re.sub(r"[^\w.-]+", "_", label)
        cache = base_hypotheses_file(alone, clips, alone.decode)
        yield alone, Task(label, clips, experiment.folder / "decode" / name / "text", cache)


def _seen(experiment: Experiment) -> dict[str, str]:
    return read_optional(experiment.data / "test" / sets.SEEN)


def _decoder(alone: Experiment) -> Decoder:
    if not (form := format_of(alone.source)):
        runtime = load(alone, alone.family, alone.source.folder, alone.train.model_conf)
        return lambda clips, meter: runtime(clips, "full", meter)
    transcribe = partial(form.decode, alone.source.folder, beam_size=alone.decode.beam_size)

    def decode(clips: Sequence[Utterance], meter: Meter) -> dict[str, Hypothesis]:
        found = {}
        for lang in sorted({u.lang for u in clips}):
            alike = [u for u in clips if u.lang == lang]
            for u, text in zip(alike, transcribe((u.load() for u in alike), lang), strict=True):
                found[u.id] = Hypothesis(" ".join(text.split()))
                meter.advance()
        return found

    return decode


def _conclude(experiment: Experiment) -> None:
    from asrtune.experiment.reports import write_ranking_report  # which a job need not import

    tasks = {task.label: task for _, task in _tasks(experiment)}
    clips = {u.id: u for u in next(iter(tasks.values())).clips}
    references = read_prepared(experiment.data / "test").only(clips)
    hypotheses = {label: read_values(task.text) for label, task in tasks.items()}
    normaliser = load_normaliser(experiment.options.normaliser)
    scores = score_systems(references, hypotheses, normaliser, ())
    new = set.intersection(*(result.failed_languages() for result in scores.values()))
    new.update(*map(judged_by_characters, experiment.candidates))
    scores = {label: result.with_new_languages(new) for label, result in scores.items()}
    results = rank(references, scores, hypotheses, normaliser) | _conditions(experiment, clips)
    for row, about in zip(results["models"], _models(experiment), strict=True):
        row.update(about)
    for label, task in tasks.items():
        folder = experiment.folder / "score" / task.text.parent.name
        write_alignments(folder, scores[label], references.speakers)
    write_text(experiment.folder / "RESULTS.md", ranking_markdown(experiment.tag, results))
    write_ranking_report(experiment, results, scores, clips)
    write_record(experiment.folder / "results.json", results)
    _jobs(experiment).forget()
    _stage_cache(experiment).close()


def _conditions(experiment: Experiment, clips: Mapping[str, Utterance]) -> dict[str, Any]:
    return {
        "lang": experiment.lang,
        "audio_seconds": round(sum(u.seconds for u in clips.values()), 2),
        "seen_clips": len(experiment.utterances("test")) - len(clips),
    }


def _models(experiment: Experiment) -> Iterator[dict[str, Any]]:
    seen = _seen(experiment)
    sounds = [seen[u.id].split() for u in experiment.utterances("test") if u.id in seen]
    for alone, task in _tasks(experiment):
        heard = trained_on(alone.source)
        yield alone.source.model_dump(include={"name", "revision"}) | {
            "beam_size": alone.decode.beam_size,
            "seconds": round(decoding_seconds(details(task.text)), 3),
            "seen_clips": sum(not heard.isdisjoint(some) for some in sounds) if heard else 0,
            "history_known": heard is not None,
            "trainable": not format_of(alone.source),
        }


def _stage_cache(experiment: Experiment) -> StageCache:
    inputs = {
        "models or clips": [(t.label, t.cache and t.cache.name) for _, t in _tasks(experiment)],
        "references": sorted(map(file_digest, (experiment.data / "test").glob("[tu]*"))),
        "normaliser": load_normaliser(experiment.options.normaliser).name,
    }
    return StageCache(experiment.folder, "evaluate", inputs, ["decode", *train.RESULTS])


def _jobs(experiment: Experiment) -> JobCount:
    return JobCount(experiment.folder / "decode")
