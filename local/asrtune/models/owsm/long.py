"""Long recordings, as in ESPnet: each window begins where the last one's timestamps ended."""

from collections.abc import Callable, Sequence

from asrtune.corpus.audio import SAMPLE_RATE, Wave, padded
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.owsm.targets import OwsmTargetEncoder
from asrtune.models.seq2seq.generation import search_without_loops
from asrtune.models.seq2seq.search import Decoder
from asrtune.models.seq2seq.timestamps import TimestampRules

_MIN_REST_SECONDS = 0.2
_EDGE_SECONDS = 1  # a segment that ends so near the window's end may have been cut off

Start = Callable[[Sequence[int]], Decoder]


def transcribe_long(
    audio: Wave,
    listen: Callable[[Wave], Start],
    target_encoder: OwsmTargetEncoder,
    lang: str,
    beam_size: int,
    max_tokens: int,
) -> Hypothesis:
    window, step = (
        round(target_encoder.window_seconds * SAMPLE_RATE),
        target_encoder.time_step_seconds,
    )
    times, end, prefix = (
        target_encoder.times,
        target_encoder.specials.end,
        target_encoder.prefix(lang, True),
    )
    written: list[int] = []
    offset, any_loop, segments = 0, False, []
    while len(audio) - offset >= _MIN_REST_SECONDS * SAMPLE_RATE:
        start = listen(padded(audio[offset : offset + window], target_encoder.window_seconds))

        def timed(chosen: Sequence[int], start: Start = start) -> Decoder:
            return TimestampRules(start(chosen), times, end)

        (tokens,), looped = search_without_loops(timed, prefix, end, [max_tokens], beam_size)
        kept, time = _settled(tokens, times, round(_EDGE_SECONDS / step))
        written += tokens[:kept]
        segments += target_encoder.segments(tokens[: kept + 1], offset / SAMPLE_RATE)
        offset += round((time - times.start) * step * SAMPLE_RATE)
        any_loop |= bool(looped)
    return Hypothesis(target_encoder.text(written), any_loop, segments=tuple(segments))


def _settled(tokens: Sequence[int], times: range, edge_steps: int) -> tuple[int, int]:
    """How many of a window's tokens stand, and the time at which the next window begins."""
    stamps = [n for n, token in enumerate(tokens) if token in times]
    if len(stamps) < 2:
        return len(tokens), times[-1]
    if len(stamps) % 2:
        last = stamps[-1]
    else:
        is_cut = len(stamps) > 2 and tokens[stamps[-1]] > times[-1] - edge_steps
        last = stamps[-2] if is_cut else stamps[-1]
    return last, tokens[last]
