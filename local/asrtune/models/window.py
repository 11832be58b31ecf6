"""One stretch of audio as a model hears it, with what it should write."""

import math
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from asrtune.corpus.audio import Wave

# full:     padded to the length that the model was made for, as in stock runtimes
# short:    cut off soon after the speech, which a model must learn to hear
# abridged: nearly as short, but its last second stands for all the padding of a full window
Padding = Literal["full", "short", "abridged"]
ABRIDGED_SILENCE_SECONDS = 1
_MARGIN_SECONDS = {"short": 0.5, "abridged": 0.1 + ABRIDGED_SILENCE_SECONDS, "full": math.inf}


def window_seconds(speech_seconds: float, padding: Padding, full_seconds: float) -> float:
    """Whole seconds, so that many clips share a length. With no silence at all, decoders loop."""
    return math.ceil(min(speech_seconds + _MARGIN_SECONDS[padding], full_seconds))


Edges = tuple[bool, bool]  # whether a clip's start, and its end, are known to fit its text
SURE = (True, True)


class TrainSegment(NamedTuple):
    text: str
    start: float  # seconds into the window
    end: float
    text_ctc: str = ""  # for a CTC branch, if that is to write something else
    sure: Edges = SURE


class Masks(NamedTuple):
    """SpecAugment, in units that suit any features."""

    times: tuple[tuple[float, float], ...] = ()  # from and to, in seconds
    bands: tuple[tuple[float, float], ...] = ()  # from and to, as shares of the frequency bins


class Window(NamedTuple):
    audio: "Wave"  # at its final length, silence included
    segments: tuple[TrainSegment, ...]  # none where there is no speech
    lang: str
    timestamps: bool = False
    cut_off_at: float | None = None  # where speech begins that runs past the window's end
    masks: Masks = Masks()
    silence_phase: float | None = None  # set in an abridged window: which padding is sampled
    prompt: str = ""  # what was said before
    # Fed where there is no speech, with the end taught after each of its tokens. A beam search
    # tries such words too, and would run on with them until a loop outscored saying nothing.
    false_start: str = ""
    bpe_dropout: float = 0.0
    is_only_language: bool = False  # of all that the model is trained on
    seed: int = 0  # for the draws that a family makes itself, such as those of BPE dropout
