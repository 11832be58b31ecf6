"""Decoding sets of clips in several jobs, for stage 2's scores, stage 4 and `asrtune evaluate`."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import psutil

from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import write_values
from asrtune.decoding.batching import share_of
from asrtune.decoding.cache import DecodeCache, Decoder
from asrtune.decoding.loading import load_fast_runtime, load_torch_runtime
from asrtune.decoding.pipeline import decode_utterances
from asrtune.experiment import check_sets
from asrtune.experiment.definition import Experiment
from asrtune.export import format_of
from asrtune.files import digest, read_record, remove, write_lines, write_record
from asrtune.models.hypothesis import Hypothesis, write_hypotheses
from asrtune.models.window import Padding
from asrtune.progress import Meter, some_of

COMPARED = ("base", "tuned")
# Cache versions. Increase one when decoding changes, so that base and tuned are decoded alike.
_METHOD, _SCORING_METHOD = 4, 1
_MIN_CLIPS_PER_JOB = 32
_JOB_BYTES = 1.5e9
_CONVERTED = ".converted"  # the folder of the copies that a family's fast runtime loads


class Task(NamedTuple):
    """One set of clips, for one model to decode."""

    label: str
    model: Experiment  # its `source` is the model, and it holds the decoding settings
    clips: Sequence[Utterance]
    padding: Padding = "full"
    is_for_scores: bool = False  # stage 2's scores need each clip's language, but no word times

    def cache(self) -> DecodeCache:
        model = self.model
        if self.is_for_scores:  # the key omits the device, so a filter keeps the same clips
            key = [_SCORING_METHOD, model.source.revision, model.train.model_conf]
            return DecodeCache(model.dump / "quality" / digest(key))
        arithmetic = model.ngpu > 0, model.train.precision
        key = [_METHOD, model.model_id, model.decode.search, arithmetic, self.padding]
        return DecodeCache(model.dump / "decode" / digest(key))

    def write(self, text: Path) -> None:
        """Write the hypotheses. The Kaldi `text` file is written last, to mark completion."""
        stored = self.cache()
        found = {clip.id: stored[clip] for clip in self.clips}
        if looped := [key for key in found if found[key].looped]:
            print(f"  {self.label}: decoded again after a loop: {some_of(looped)}")
        write_hypotheses(details(text), found)
        if timed := [(key, *word) for key, hyp in found.items() for word in hyp.words]:
            lines = (f"{key} 1 {a:.2f} {b - a:.2f} {word}" for key, word, a, b in timed)
            write_lines(text.with_name("ctm"), lines)
        write_values(text, {key: hypothesis.text for key, hypothesis in found.items()})


def plan_jobs(experiment: Experiment, tasks: Iterable[Task]) -> int:
    """Return the number of jobs for the clips that are not decoded yet, or 0 if there are none."""
    counts = []
    for _, alike in groupby(tasks, lambda task: task.model):
        due = [(task, len(task.cache().missing(task.clips))) for task in alike]
        if clips := sum(count for _, count in due):
            counts.append(_job_count(model := due[0][0].model, clips))
            if not format_of(model.source):
                model.fetch_weights()
    if counts:
        write_record(_plan(experiment), {"jobs": min(counts)})
    return min(counts, default=0)


def run_job(experiment: Experiment, tasks: Iterable[Task], job: int) -> None:
    """Decode this job's shard. Consecutive tasks share their model, which is loaded on demand."""
    jobs = read_record(_plan(experiment))["jobs"]
    for model, alike in groupby(tasks, lambda task: task.model):
        decoders = _Decoders(model)
        for task in alike:
            stored = task.cache()
            if mine := stored.missing(share_of(task.clips, job - 1, jobs)):
                stored.decode(
                    mine, decoders.for_task(task), task.label, jobs, not task.is_for_scores
                )


def end_jobs(experiment: Experiment) -> None:
    remove(_plan(experiment))
    remove(experiment.folder / _CONVERTED)


def details(text: Path) -> Path:
    """Return the file beside the hypotheses that has their times, and which of them looped."""
    return text.with_name("transcripts.json")


def system_names(experiment: Experiment) -> list[str]:
    """Return the keys under which results.json has the scores of a test set."""
    return [*COMPARED, *(["tuned_short"] if experiment.family.fixed_window else [])]


def hypotheses_file(experiment: Experiment, system: str, name: str) -> Path:
    if name in (check_sets.NON_SPEECH, check_sets.LONG):
        return check_sets.folder(experiment) / system / name / "text"
    return experiment.folder / "decode" / system / name / "text"


def jobs_in_memory(experiment: Experiment, model: Path, copies: int) -> int:
    """Return how many jobs this machine can run, if each holds so many copies of the weights."""
    weights = sum(file.stat().st_size for file in model.rglob("*") if file.is_file())
    room = psutil.virtual_memory().available // (_JOB_BYTES + copies * weights)
    return max(1, min(experiment.nj, int(room)))


class _Decoders:
    """The runtimes of one model, each of which is loaded when a task first needs it."""

    def __init__(self, model: Experiment) -> None:
        self._model, given = model, (model.source, model.train.model_conf, model.decode)
        self._torch = cache(
            partial(load_torch_runtime, *given, model.ngpu > 0, model.train.precision)
        )
        self._fast = cache(partial(load_fast_runtime, *given, "fp32", model.folder / _CONVERTED))

    def for_task(self, task: Task) -> Decoder:
        model, padding = self._model, task.padding
        if form := format_of(model.source):
            decode = partial(form.decode, model.source.folder, beam_size=model.decode.beam_size)
            return partial(_decode_with_export, decode)
        if padding == "short" and not model.ngpu and model.family.fast_path:
            return lambda clips, meter: decode_utterances(self._fast(), clips, padding, meter)
        runtime = self._torch()
        runtime.identify = task.is_for_scores
        return lambda clips, meter: runtime.decode_utterances(clips, padding, meter)


def _decode_with_export(
    decode: Callable[..., Iterable[str]], clips: Sequence[Utterance], meter: Meter
) -> dict[str, Hypothesis]:
    found = {}
    for lang in sorted({u.lang for u in clips}):
        alike = [u for u in clips if u.lang == lang]
        for u, text in zip(alike, decode((u.load() for u in alike), lang), strict=True):
            found[u.id] = Hypothesis(" ".join(text.split()))
            meter.advance()
    return found


def _job_count(model: Experiment, clips: int) -> int:
    """Return the job count: one per GPU, or on a CPU as many as `nj` and memory allow."""
    # Several jobs of one thread beat one of many. On a queue, --nj decides, not this machine.
    if model.options.nj and os.environ.get("ASRTUNE_BACKEND", "local") != "local":
        return min(model.nj, clips)
    most = model.ranks if model.ngpu else jobs_in_memory(model, model.source.folder, copies=2)
    return max(1, min(most, clips // _MIN_CLIPS_PER_JOB))


def _plan(experiment: Experiment) -> Path:
    return experiment.folder / ".jobs.json"
