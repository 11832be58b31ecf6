"""The corpus's feature statistics, as ESPnet's `collect_stats` writes them.

They are for people who go on in ESPnet. A pretrained model keeps those that it was trained with.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.datadir import Utterance
from asrtune.files import atomically
from asrtune.models.owsm.checkpoint import Checkpoint
from asrtune.models.owsm.network import front_end

_MIN_SAMPLES = SAMPLE_RATE // 16  # enough to mirror at the edges


@torch.inference_mode()
def write_statistics(checkpoint: Checkpoint, clips: Sequence[Utterance], folder: Path) -> None:
    log_mel, count = front_end(checkpoint), 0
    total, squares = np.zeros(checkpoint.bins), np.zeros(checkpoint.bins)
    for clip in clips:
        wave = clip.load()
        audio = torch.from_numpy(np.pad(wave, (0, max(_MIN_SAMPLES - len(wave), 0))))
        features = log_mel(audio[None], torch.tensor([len(audio)]))[0][0].double().numpy()
        count += len(features)
        total += features.sum(0)
        squares += np.square(features).sum(0)
    with atomically(folder / "feats_stats.npz") as partial, open(partial, "wb") as file:
        np.savez(file, count=count, sum=total, sum_square=squares)
