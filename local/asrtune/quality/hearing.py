"""What a scoring model heard in each clip. It is kept by the audio, so texts may change freely."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from asrtune.corpus.datadir import Utterance
from asrtune.files import digest
from asrtune.models.transcript import Transcript, read_transcripts, write_transcripts
from asrtune.models.window import Fit
from asrtune.progress import Meter

if TYPE_CHECKING:
    from asrtune.decoding.transcriber import Transcriber

_CLIPS_PER_SHARD = 128  # the most work that an interruption loses


class Hearing:
    def __init__(self, folder: Path) -> None:
        """`folder` is for one model and its settings, and is shared by jobs and experiments."""
        self._folder = folder

    def __getitem__(self, clip: Utterance) -> Transcript:
        return self._stored[_key(clip)]

    def missing(self, clips: Sequence[Utterance]) -> list[Utterance]:
        return [clip for clip in clips if _key(clip) not in self._stored]

    def add(self, clips: Sequence[Utterance], transcriber: "Transcriber", label: str) -> None:
        fit: Fit = "abridged" if transcriber.model.labeller.fixed_window else "full"
        meter = Meter(label, len(clips))
        for first in range(0, len(clips), _CLIPS_PER_SHARD):
            some = clips[first : first + _CLIPS_PER_SHARD]
            found = transcriber(some, fit, meter)
            shard = {_key(clip): found[clip.id]._replace(words=()) for clip in some}
            write_transcripts(self._folder / f"{digest(list(shard))}.json", shard)
            self._stored.update(shard)

    @cached_property
    def _stored(self) -> dict[str, Transcript]:
        shards = map(read_transcripts, self._folder.glob("*.json"))
        return {key: transcript for shard in shards for key, transcript in shard.items()}


def _key(clip: Utterance) -> str:
    return f"{clip.audio_digest} {clip.lang}"
