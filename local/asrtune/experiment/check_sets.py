"""The non-speech and long-form audio of stage 5's checks, as Kaldi folders for stage 4."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from asrtune.corpus import check_clips
from asrtune.corpus.ark import append_to_ark
from asrtune.corpus.audio import FULL_SCALE, SAMPLE_RATE
from asrtune.corpus.datadir import Lines, Utterance, read_datadir, write_datadir
from asrtune.corpus.pauses import in_context
from asrtune.experiment.definition import Experiment
from asrtune.experiment.sets import test_sets
from asrtune.files import atomically, digest, read_record, remove, write_record
from asrtune.scoring.checks import Cue

NON_SPEECH, LONG = "non_speech", "long"


def folder(experiment: Experiment) -> Path:
    return experiment.folder / "decode/checks"


def write(experiment: Experiment) -> None:
    """Write the check sets. They are in the experiment's language, and the same on every run."""
    clips = [
        item
        for name, members in test_sets(experiment).items()
        for item in in_context(experiment.data / name, members)
        if item[0].lang == experiment.lang
    ]
    made = {NON_SPEECH: check_clips.non_speech(clips), LONG: check_clips.long_recordings(clips)}
    cues = {name: _store(folder(experiment), name, made[name], experiment.lang) for name in made}
    write_record(folder(experiment) / "cues.json", {k: v for k, v in cues.items() if v})


def is_written(experiment: Experiment) -> bool:
    return (folder(experiment) / "cues.json").exists()


def cues(experiment: Experiment) -> dict[str, dict[str, list[Cue]]]:
    """Return the reference cues by set and id. A test set of a few seconds gives no long set."""
    return read_record(folder(experiment) / "cues.json") if experiment.decode.checks else {}


def sets(experiment: Experiment) -> dict[str, list[Utterance]]:
    return {name: read_datadir(folder(experiment) / name) for name in cues(experiment)}


def _store(
    top: Path, name: str, made: Iterable[check_clips.CheckClip], lang: str
) -> dict[str, list[Cue]]:
    path, lines, said = top / f"{name}.ark", list[Lines](), {}
    with atomically(path) as partial, open(partial, "wb") as ark:
        for number, probe in enumerate(made):
            key = f"{name}-{number:03}"
            samples = (probe.audio * FULL_SCALE).clip(max=FULL_SCALE - 1).astype(np.int16)
            said[key] = probe.cues
            tables = {
                "text": " ".join(text for text, _, _ in probe.cues),
                "wav.scp": f"{path}:{append_to_ark(ark, key, samples)}",
                "utt2spk": key,
                "utt2dur": str(len(samples) / SAMPLE_RATE),
                "utt2lang": lang,
                "utt2digest": digest(samples.tobytes()),
            }
            lines.append((key, tables))
    remove(top / name)
    write_datadir(top / name, lines)
    return said
