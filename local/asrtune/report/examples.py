"""Choosing the report's example utterances, with their word differences and their audio."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from unicodedata import bidirectional

import numpy as np
import soundfile

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.corpus.datadir import Utterance
from asrtune.scoring.alignment import align, mark
from asrtune.scoring.error_rate import Numbers, Score
from asrtune.scoring.normalise import split_words

PLAYED_SECONDS = 30
DOUBTFUL = "Doubtful references: listen, and correct those that are wrong"
_MAX_DOUBTS = 20
_SHOWN_WORDS, _SHOWN_LETTERS = 120, 600
_MP3_COMPRESSION = 0.9  # 24 kbit/s. Every browser plays MP3


class Word(NamedTuple):
    text: str
    kind: str  # S, D or I; or empty, if it is right
    reference: str = ""  # the reference word that is aligned with it


class ReportExample(NamedTuple):
    clip: Utterance
    reference: str
    hypotheses: dict[str, tuple[int, list[Word]]]  # for each system, its errors and its words
    is_unspaced: bool
    audio: str  # MP3, in base 64

    @property
    def direction(self) -> str:
        """Return the reference's text direction. A hypothesis may begin in another script."""
        kinds = (kind for kind in map(bidirectional, self.reference) if kind in ("L", "R", "AL"))
        return "ltr" if next(kinds, "L") == "L" else "rtl"


def changes(
    scores: Mapping[str, Score], doubtful: Sequence[str], clips: Mapping[str, Utterance], count: int
) -> dict[str, list[ReportExample]]:
    """Choose examples, by heading, of how errors changed from the first system to the second."""
    before, after = map(_errors, scores.values())
    merits = {"Most improved": before - after, "Most worsened": after - before}
    merits["Still most wrong"] = np.where(after <= before, after, 0)
    return _choose(scores, doubtful, merits, clips, count)


def differences(
    scores: Mapping[str, Score], doubtful: Sequence[str], clips: Mapping[str, Utterance], count: int
) -> dict[str, list[ReportExample]]:
    """Choose examples, by heading, for several systems of which the first is the best."""
    errors = np.array([_errors(result) for result in scores.values()])
    merits = {"Where the models differ most": np.ptp(errors, axis=0)} if len(scores) > 1 else {}
    merits["Most wrong in the best model"] = errors[0]
    return _choose(scores, doubtful, merits, clips, count)


def _choose(
    scores: Mapping[str, Score],
    doubtful: Sequence[str],
    merits: Mapping[str, Numbers],
    clips: Mapping[str, Utterance],
    count: int,
) -> dict[str, list[ReportExample]]:
    """Choose the utterances of highest merit for each heading, without listing any twice."""
    first, errors = next(iter(scores.values())), {k: _errors(s) for k, s in scores.items()}
    numbers = {pair.id: n for n, pair in enumerate(first.pairs)}
    places = {DOUBTFUL: [numbers[key] for key in doubtful[:_MAX_DOUBTS]]} if doubtful else {}
    for heading, merit in merits.items():
        taken = {n for some in places.values() for n in some}
        best = np.argsort(-merit, kind="stable")[: count + len(taken)].tolist()
        places[heading] = [n for n in best if merit[n] > 0 and n not in taken][:count]

    def example(n: int) -> ReportExample:
        clip = clips[first.pairs[n].id]
        hypotheses = {k: (int(errors[k][n]), _compared(*s.pairs[n][1:])) for k, s in scores.items()}
        return ReportExample(
            clip, _shortened(clip.text), hypotheses, bool(first.unspaced[n]), _mp3(clip.load())
        )

    return {heading: list(map(example, some)) for heading, some in places.items()}


def _errors(result: Score) -> Numbers:
    errors: Numbers = result.errors_and_lengths(result.metric)[0]
    return errors


def _compared(reference: str, hypothesis: str) -> list[Word]:
    words, letters = list[Word](), 0
    for ref, hyp in align(split_words(reference), split_words(hypothesis)):
        if len(words) == _SHOWN_WORDS or letters > _SHOWN_LETTERS:
            return [*words, Word("…", "")]
        words.append(Word(_shortened(hyp or ref), mark(ref, hyp), _shortened(ref)))
        letters += len(hyp or ref)
    return words


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_LETTERS else f"{text[:_SHOWN_LETTERS]}…"


def _mp3(audio: Wave) -> str:
    file = io.BytesIO()
    soundfile.write(
        file,
        audio[: PLAYED_SECONDS * SAMPLE_RATE],
        SAMPLE_RATE,
        format="MP3",
        compression_level=_MP3_COMPRESSION,
        bitrate_mode="CONSTANT",
    )
    return base64.b64encode(file.getvalue()).decode()
