"""What a scoring model heard in each clip. It is kept by the audio, so texts may change freely."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from asrtune.corpus.datadir import Utterance
from asrtune.files import digest
from asrtune.models.hypothesis import Hypothesis, read_hypotheses, write_hypotheses
from asrtune.models.window import Padding
from asrtune.progress import Meter

if TYPE_CHECKING:
    from asrtune.decoding.torch_runtime import TorchRuntime

_CLIPS_PER_SHARD = 128  # the most work that an interruption loses


class DecodeCache:
    def __init__(self, folder: Path) -> None:
        """`folder` is for one model and its settings, and is shared by jobs and experiments."""
        self._folder = folder

    def __getitem__(self, clip: Utterance) -> Hypothesis:
        return self._stored[_key(clip)]

    def missing(self, clips: Sequence[Utterance]) -> list[Utterance]:
        return [clip for clip in clips if _key(clip) not in self._stored]

    def add(self, clips: Sequence[Utterance], runtime: "TorchRuntime", label: str) -> None:
        padding: Padding = "abridged" if runtime.model.target_encoder.fixed_window else "full"
        meter = Meter(label, len(clips))
        for first in range(0, len(clips), _CLIPS_PER_SHARD):
            some = clips[first : first + _CLIPS_PER_SHARD]
            found = runtime(some, padding, meter)
            shard = {_key(clip): found[clip.id]._replace(words=()) for clip in some}
            write_hypotheses(self._folder / f"{digest(list(shard))}.json", shard)
            self._stored.update(shard)

    @cached_property
    def _stored(self) -> dict[str, Hypothesis]:
        shards = map(read_hypotheses, self._folder.glob("*.json"))
        return {key: transcript for shard in shards for key, transcript in shard.items()}


def _key(clip: Utterance) -> str:
    return f"{clip.audio_digest} {clip.lang}"
