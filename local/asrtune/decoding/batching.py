"""Batching under a budget for training and decoding, and sharding clips across jobs and ranks."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from asrtune.corpus.audio import Wave, padded
from asrtune.corpus.datadir import Utterance
from asrtune.jobs.resources import balance_shards
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.runtime import Runtime
from asrtune.models.window import Padding

_CLIP_OVERHEAD_SECONDS = 10  # added to each clip's cost; padding costs less than speech does


def batches[Item](
    items: Iterable[Item], cost: Callable[[Item], float], budget: float
) -> list[list[Item]]:
    """Batch items of similar cost within `budget`, costliest first. An item over it goes alone."""
    result: list[list[Item]] = []
    spent = math.inf
    for item in sorted(items, key=cost, reverse=True):
        if spent + cost(item) > budget:
            result.append([])
            spent = 0.0
        result[-1].append(item)
        spent += cost(item)
    return result


def share_of(clips: Sequence[Utterance], number: int, count: int) -> list[Utterance]:
    """Return shard `number` (from 0) of `count` shards of similar work, sorted by clip length."""
    shard = balance_shards([clip.seconds + _CLIP_OVERHEAD_SECONDS for clip in clips], count)[number]
    return sorted((clips[n] for n in shard), key=lambda clip: clip.seconds)


class Decodable(Protocol):
    @property
    def seconds(self) -> float: ...

    @property
    def lang(self) -> str: ...

    def load(self) -> Wave: ...


Method = Callable[[Sequence[Wave], str], list[Hypothesis]]


def decode_clips[Clip: Decodable](
    runtime: Runtime, clips: Sequence[Clip], padding: Padding, method: Method | None = None
) -> Iterator[tuple[Clip, Hypothesis]]:
    """Yield (clip, hypothesis) in any order, using the runtime's `method`, or its `transcribe`."""

    def window(clip: Clip) -> float:
        return runtime.target_encoder.window(clip.seconds, padding)

    for lang in sorted({clip.lang for clip in clips}):
        alike = [clip for clip in clips if clip.lang == lang]
        alike.sort(key=lambda clip: -clip.seconds)  # similar lengths finish decoding together
        for batch in batches(alike, window, runtime.batch_seconds):
            audio = [padded(clip.load(), window(clip)) for clip in batch]
            yield from zip(batch, (method or runtime.transcribe)(audio, lang), strict=True)
