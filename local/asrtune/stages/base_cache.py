"""Where the base model's transcripts are kept, for every experiment that starts from it."""

from collections.abc import Sequence
from pathlib import Path

from asrtune.corpus.datadir import Utterance
from asrtune.files import FORMAT, digest
from asrtune.stages.experiment import Experiment


def base_transcripts(
    experiment: Experiment, utterances: Sequence[Utterance], beam_size: int
) -> Path:
    heard = sorted((u.id, u.audio_digest, u.lang) for u in utterances)
    arithmetic = experiment.ngpu > 0, experiment.train.precision
    key = digest([FORMAT, heard, experiment.model_id, beam_size, arithmetic])
    return experiment.dump / "decode" / key
