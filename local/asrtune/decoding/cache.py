"""A disk cache of a model's hypotheses, keyed by audio, so that no clip is decoded twice."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

from asrtune.corpus.datadir import Utterance
from asrtune.files import digest
from asrtune.models.hypothesis import Hypothesis, read_hypotheses, write_hypotheses
from asrtune.progress import Meter

Decoder = Callable[[Sequence[Utterance], Meter], Mapping[str, Hypothesis]]  # results are by clip id

_CLIPS_PER_SHARD = 128  # the most work that an interruption loses


class DecodeCache:
    def __init__(self, folder: Path) -> None:
        """Open the cache of one model and its settings. Jobs and experiments share `folder`."""
        self.folder = folder

    def __getitem__(self, clip: Utterance) -> Hypothesis:
        return self._stored[_key(clip)]

    def missing(self, clips: Sequence[Utterance]) -> list[Utterance]:
        return [clip for clip in clips if _key(clip) not in self._stored]

    def decode(
        self, clips: Sequence[Utterance], decoder: Decoder, label: str, jobs: int, keeps_words: bool
    ) -> None:
        """Decode and store these clips, as one of `jobs` jobs that run in parallel."""
        meter = Meter(label, len(clips))
        for some in batched(clips, _CLIPS_PER_SHARD):
            started, found = time.monotonic(), decoder(some, meter)
            share = (time.monotonic() - started) / len(some) / jobs
            changes: dict[str, Any] = {"seconds": share} | ({} if keeps_words else {"words": ()})
            self.store(some, {key: hyp._replace(**changes) for key, hyp in found.items()})

    def store(self, clips: Sequence[Utterance], found: Mapping[str, Hypothesis]) -> None:
        shard = {_key(clip): found[clip.id] for clip in clips}
        write_hypotheses(self.folder / f"{digest(list(shard))}.json", shard)
        self._stored.update(shard)

    @cached_property
    def _stored(self) -> dict[str, Hypothesis]:
        shards = map(read_hypotheses, sorted(self.folder.glob("*.json")))
        return {key: hypothesis for shard in shards for key, hypothesis in shard.items()}


def _key(clip: Utterance) -> str:
    return f"{clip.audio_digest} {clip.lang}"
