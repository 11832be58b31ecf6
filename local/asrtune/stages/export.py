"""Stage 6: export the model. An export is accepted only once its own runtime decodes it well."""

import os
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import read_values, write_values
from asrtune.errors import UserError
from asrtune.experiment import sets
from asrtune.experiment.command import public_command
from asrtune.experiment.decode_jobs import jobs_in_memory
from asrtune.experiment.definition import VALID_TEXT, Experiment, new_languages
from asrtune.experiment.stage_cache import StageCache, move_to_previous
from asrtune.export import FORMATS, chosen_formats
from asrtune.export.base import Format, Tuned, Verdict
from asrtune.export.model_card import ModelCardData, model_card
from asrtune.files import atomically, read_record, remove, write_record, write_text
from asrtune.jobs.resources import balance_shards
from asrtune.models.metadata import licence
from asrtune.models.seq2seq.repetition import cut_at_loop
from asrtune.models.source import ModelSource
from asrtune.progress import Meter
from asrtune.scoring.bootstrap import TOLERANCE_POINTS
from asrtune.scoring.error_rate import Score, score
from asrtune.stages import train

if TYPE_CHECKING:
    from torch import Tensor

_CALIBRATION_CLIPS = 256
_COPIES_IN_MEMORY = 3  # of the weights, while they are converted


def begin(experiment: Experiment) -> int:
    sets.require(experiment)
    train.stage_cache(experiment).require(3)
    due = [name for name in _names(experiment) if not _stage_cache(experiment, name).is_done()]
    if not due:
        _show(experiment)
        return 0
    if "lora" in due:
        experiment.fetch_weights()
        if not all(path.exists() for path in train.chosen_checkpoints(experiment)):
            raise UserError(
                f"The adapter is made from {experiment.folder / 'checkpoints'}, which is gone. "
                "Name the other formats alone, as in --export hub."
            )
    licence(experiment.source)  # a queued job may have no network to fetch it
    if not (due := [name for name in due if _stage_cache(experiment, name).open()]):
        _show(experiment)
        return 0
    for name in due:
        move_to_previous(_top(experiment), [name], f"{name} is exported anew.")
    jobs = min(len(due), jobs_in_memory(experiment, experiment.folder / "model", _COPIES_IN_MEMORY))
    shards = balance_shards([FORMATS[name].cost for name in due], jobs)
    write_record(_plan(experiment), {"jobs": [[due[n] for n in shard] for shard in shards]})
    return jobs


def work(experiment: Experiment, job: int) -> None:
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"  # in other libraries' calls too
    weights = partial(_trained_weights, experiment)
    tuned = Tuned(experiment.folder / "model", experiment.source, experiment.train, weights)
    for name in read_record(_plan(experiment))["jobs"][job - 1]:
        # Build and test the export in checks/. One that fails stays there for inspection.
        remove(trial := _checks(experiment, name))
        with atomically(trial / "export") as partial_folder:
            FORMATS[name].write(tuned, partial_folder)
        record = _check(experiment, tuned, FORMATS[name], trial)
        write_record(trial / "check.json", record)
        if record["state"] != "failed":
            (trial / "export").rename(_top(experiment) / name)
            _stage_cache(experiment, name).close()


def finish(experiment: Experiment) -> None:
    remove(_plan(experiment))
    _show(experiment)
    for name in _names(experiment):
        if not (_top(experiment) / name).exists():
            raise UserError(
                f"The export {name} is clearly over {TOLERANCE_POINTS} points worse than the "
                f"trained model. It is in {_checks(experiment, name)}, beside what each wrote.\n"
                "docs/troubleshooting.md has the usual causes. --export names the formats to make."
            )


def _check(experiment: Experiment, tuned: Tuned, form: Format, trial: Path) -> dict[str, Any]:
    folder, target_encoder = trial / "export", tuned.target_encoder
    trained = read_values(experiment.folder / VALID_TEXT)
    clips = [
        u for u in experiment.validation_sample() if u.seconds <= target_encoder.window_seconds
    ]
    new = new_languages(experiment.folder)

    def judge(texts: dict[str, str]) -> tuple[Score, Score]:
        ref, langs = {u.id: u.text for u in clips if u.id in texts}, {u.id: u.lang for u in clips}
        # Runtimes end a loop in different ways, which says nothing about the export's weights.
        sides = ({key: cut_at_loop(side[key]) for key in ref} for side in (trained, texts))
        first, second = (score(ref, side, langs) for side in sides)
        return first.with_new_languages(new), second.with_new_languages(new)

    verdict, remark = Verdict("unchecked"), ""
    if lacking := form.lacks() or ("" if clips else "a validation clip that fits the window"):
        remark = f"The check needs {lacking}."
    else:
        texts = _decode(tuned, form, folder, clips[: experiment.options.export_clips])
        for name, table in {"exported": texts, "trained": trained}.items():
            write_values(
                trial / f"{name}.txt", {key: " ".join(table[key].split()) for key in texts}
            )
        verdict = Verdict.of(*judge(texts))
        if verdict.state != "failed":
            remark = "\n".join(form.calibrate(folder, clips[:_CALIBRATION_CLIPS], judge))
    write_text(folder / "README.md", model_card(tuned, form, _card_data(experiment), verdict))
    return verdict._asdict() | {"library": form.library(tuned), "remark": remark}


def _decode(tuned: Tuned, form: Format, folder: Path, clips: list[Utterance]) -> dict[str, str]:
    meter, texts = Meter(f"checking {form.name}", len(clips)), {}
    for lang, group in groupby(sorted(clips, key=lambda u: u.lang), lambda u: u.lang):
        alike, code = list(group), tuned.target_encoder.language_code(lang)
        found = form.transcribe(tuned, folder, (u.load() for u in alike), code)
        for u, text in zip(alike, found, strict=True):
            texts[u.id] = text
            meter.advance()
    return texts


def _show(experiment: Experiment) -> None:
    for name in _names(experiment):
        record = read_record(_checks(experiment, name) / "check.json")
        verdict = Verdict(*(record[key] for key in Verdict._fields))
        state = {"failed": " FAILED.", "inconclusive": " That is too little to judge by."}
        print(
            f"  {name}, in {record['library']}: {verdict.describe()}.{state.get(verdict.state, '')}"
        )
        for line in record["remark"].splitlines():
            print(f"    {line}")
    if _names(experiment):
        print(f"Exports: {_top(experiment)}")


def _stage_cache(experiment: Experiment, name: str) -> StageCache:
    """Return one format's own cache, so that asking for another format leaves the rest alone."""
    card_data = _card_data(experiment)
    inputs = {
        "model": ModelSource.resolve(str(experiment.folder / "model")).revision,
        "results": [card_data.results.get("sets"), card_data.results.get("checks")],
        "check": [experiment.options.export_clips, FORMATS[name].lacks()],
    }
    return StageCache(_top(experiment), name, inputs, [name, f"checks/{name}"])


def _card_data(experiment: Experiment) -> ModelCardData:
    files = (
        experiment.folder / name for name in ("stats/stats.json", "train.json", "results.json")
    )
    records = (read_record(file) if file.exists() else {} for file in files)
    return ModelCardData(experiment.method, public_command(experiment), *records)


def _trained_weights(experiment: Experiment) -> dict[str, "Tensor"]:
    from asrtune.training.checkpoints import average

    return average(train.chosen_checkpoints(experiment))


def _names(experiment: Experiment) -> list[str]:
    return chosen_formats(experiment.options.export, experiment.source, experiment.method)


def _top(experiment: Experiment) -> Path:
    return experiment.folder / "export"


def _checks(experiment: Experiment, name: str) -> Path:
    return _top(experiment) / "checks" / name


def _plan(experiment: Experiment) -> Path:
    return _top(experiment) / "jobs.json"
