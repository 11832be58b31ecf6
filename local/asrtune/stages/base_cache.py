"""Where the base model's transcripts are kept, for every experiment that starts from it."""

from collections.abc import Sequence
from pathlib import Path

from asrtune.config import DecodeConfig
from asrtune.corpus.datadir import Utterance
from asrtune.files import digest
from asrtune.stages.experiment import Experiment

_METHOD = 3  # of decoding; a change gets a new number, so that base and tuned are decoded alike


def base_transcripts(
    experiment: Experiment, utterances: Sequence[Utterance], config: DecodeConfig
) -> Path:
    heard = sorted((u.id, u.audio_digest, u.lang) for u in utterances)
    arithmetic = experiment.ngpu > 0, experiment.train.precision
    key = digest([_METHOD, heard, experiment.model_id, config.search, arithmetic])
    return experiment.dump / "decode" / f"{key}.json"
