"""The utterances that tell most, with their differences and their sound."""

import base64
import io
from collections.abc import Mapping
from typing import NamedTuple
from unicodedata import bidirectional

import numpy as np
import soundfile

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.corpus.datadir import Utterance
from asrtune.scoring.alignment import align, mark
from asrtune.scoring.counts import Score
from asrtune.scoring.normalise import split_words

HEARD_SECONDS = 30
_SHOWN_WORDS, _SHOWN_LETTERS = 120, 600
_MP3_COMPRESSION = 0.9  # 24 kbit/s. Every browser plays MP3


class Word(NamedTuple):
    text: str
    kind: str  # S, D or I; or empty, if it is right
    said: str = ""  # in place of a wrong one


class Example(NamedTuple):
    clip: Utterance
    said: str
    heard: dict[str, tuple[int, list[Word]]]  # for each system, its errors and its words
    is_unspaced: bool
    audio: str  # MP3, in base 64

    @property
    def direction(self) -> str:
        """Of what was said. A hypothesis may well begin in another script."""
        kinds = (kind for kind in map(bidirectional, self.said) if kind in ("L", "R", "AL"))
        return "ltr" if next(kinds, "L") == "L" else "rtl"


def choose(
    base: Score, tuned: Score, clips: Mapping[str, Utterance], count: int
) -> dict[str, list[Example]]:
    """By heading. None is listed twice."""
    before, after = (result.errors_and_lengths(base.metric)[0] for result in (base, tuned))
    unchanged_or_better = np.where(after <= before, after, 0)
    rankings = {"Most improved": before - after, "Most worsened": after - before}
    rankings["Still most wrong"] = unchanged_or_better
    chosen, taken = {}, set[int]()
    for heading, merit in rankings.items():
        best = np.argsort(-merit, kind="stable")[: count + len(taken)].tolist()
        places = [n for n in best if merit[n] > 0 and n not in taken][:count]
        taken.update(places)
        chosen[heading] = [
            Example(
                clip := clips[base.pairs[n].id],
                _shortened(clip.text),
                {
                    "base": (int(before[n]), _compared(*base.pairs[n][1:])),
                    "tuned": (int(after[n]), _compared(*tuned.pairs[n][1:])),
                },
                bool(base.unspaced[n]),
                _mp3(clip.load()),
            )
            for n in places
        ]
    return chosen


def _compared(reference: str, hypothesis: str) -> list[Word]:
    words, letters = list[Word](), 0
    for said, heard in align(split_words(reference), split_words(hypothesis)):
        if len(words) == _SHOWN_WORDS or letters > _SHOWN_LETTERS:
            return [*words, Word("…", "")]
        words.append(Word(_shortened(heard or said), mark(said, heard), _shortened(said)))
        letters += len(heard or said)
    return words


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_LETTERS else f"{text[:_SHOWN_LETTERS]}…"


def _mp3(audio: Wave) -> str:
    file = io.BytesIO()
    soundfile.write(
        file,
        audio[: HEARD_SECONDS * SAMPLE_RATE],
        SAMPLE_RATE,
        format="MP3",
        compression_level=_MP3_COMPRESSION,
        bitrate_mode="CONSTANT",
    )
    return base64.b64encode(file.getvalue()).decode()
