"""`Window`: one training example, which is a stretch of input audio with its transcripts."""

import math
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from asrtune.corpus.audio import Wave

# full:     padded to the length that the model was made for, as in the model's own library
# short:    ends soon after the speech; a model must be trained to accept such input
# abridged: nearly as short, but its last second stands for all the padding of a full window
Padding = Literal["full", "short", "abridged"]
ABRIDGED_SILENCE_SECONDS = 1
_MARGIN_SECONDS = {"short": 0.5, "abridged": 0.1 + ABRIDGED_SILENCE_SECONDS, "full": math.inf}


def window_seconds(speech_seconds: float, padding: Padding, full_seconds: float) -> float:
    """Return a padded length in whole seconds, so many clips share it. Unpadded, decoders loop."""
    return math.ceil(min(speech_seconds + _MARGIN_SECONDS[padding], full_seconds))


Edges = tuple[bool, bool]  # whether a clip's start, and its end, are known to match its text
SURE = (True, True)


class TrainSegment(NamedTuple):
    text: str
    start: float  # seconds into the window
    end: float
    text_ctc: str = ""  # the target of a CTC branch, if it differs from `text`
    sure: Edges = SURE


class Masks(NamedTuple):
    """SpecAugment masks, in units that do not depend on the model's features."""

    times: tuple[tuple[float, float], ...] = ()  # from and to, in seconds
    bands: tuple[tuple[float, float], ...] = ()  # from and to, as shares of the frequency bins


class Window(NamedTuple):
    audio: "Wave"  # at its final length, silence included
    segments: tuple[TrainSegment, ...]  # empty if there is no speech
    lang: str
    timestamps: bool = False
    cut_off_at: float | None = None  # where speech begins that runs past the window's end
    masks: Masks = Masks()
    silence_phase: float | None = None  # abridged only: 0 to 1, shifts the sampled padding frames
    prompt: str = ""  # the text that precedes this window
    # Decoder input for a window without speech, with the end token as the target after each token.
    # Beam search tries such words too, and would extend them until a loop outscored empty output.
    false_start: str = ""
    bpe_dropout: float = 0.0
    is_only_language: bool = False  # whether all the training data is in `lang`
    seed: int = 0  # for a family's own random choices, such as BPE dropout
