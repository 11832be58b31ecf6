"""Stage 5: error rates of base against tuned."""

import platform
from importlib.metadata import version
from typing import Any

from asrtune.corpus.kaldi import read_values
from asrtune.files import read_record, write_record, write_text
from asrtune.scoring import report
from asrtune.scoring.bootstrap import paired_gain
from asrtune.scoring.counts import score
from asrtune.scoring.normalise import NORMALISER
from asrtune.stages import decode, prepare
from asrtune.stages.experiment import Experiment
from asrtune.stages.ledger import Ledger


def ledger(experiment: Experiment) -> Ledger:
    decode.ledger(experiment).require(4)
    names = prepare.require(experiment)
    files = [experiment.data / name / "text" for name in names]
    files += [decode.hypotheses(experiment, s, name) for name in names for s in decode.SYSTEMS]
    inputs = {"transcripts": list(map(read_values, files)), "normaliser": NORMALISER}
    return Ledger(experiment.folder, "score", inputs, ["results.json", "RESULTS.md"])


def begin(experiment: Experiment) -> int:
    book = ledger(experiment)
    if book.is_done():
        _show(experiment)
        return 0
    book.open()
    return 1


def work(experiment: Experiment, job: int) -> None:
    training = read_record(experiment.folder / "train.json")
    libraries = {name: version(name) for name in ("asrtune", "torch", "transformers")}
    results = {
        "tag": experiment.tag,
        "model": experiment.source.model_dump(include={"name", "revision"}),
        "lang": experiment.lang,
        "method": experiment.options.method,
        "training": {key: training[key] for key in ("epochs_run", "steps", "improved")},
        "beam_size": experiment.decode.beam_size,
        "normaliser": NORMALISER,
        "versions": {"python": platform.python_version(), **libraries},
        "sets": {name: _compare(experiment, name) for name in prepare.require(experiment)},
    }
    write_record(experiment.folder / "results.json", results)
    write_text(experiment.folder / "RESULTS.md", report.markdown(results))


def finish(experiment: Experiment) -> None:
    ledger(experiment).close()
    _show(experiment)


def _compare(experiment: Experiment, name: str) -> dict[str, Any]:
    references = read_values(experiment.data / name / "text")
    scores = {
        system: score(
            references, read_values(decode.hypotheses(experiment, system, name)), experiment.lang
        )
        for system in decode.SYSTEMS
    }
    gain = paired_gain(scores["base"], scores["tuned"])
    return {system: result.as_dict() for system, result in scores.items()} | {
        "gain": gain._asdict()
    }


def _show(experiment: Experiment) -> None:
    print(f"\n{report.summary(read_record(experiment.folder / 'results.json'))}\n")
    print(f"Model:   {experiment.folder / 'model'}\nResults: {experiment.folder / 'RESULTS.md'}")
