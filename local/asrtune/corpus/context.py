"""What was said before a clip, for models that take it as a prompt."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from asrtune.corpus.datadir import NOT_AVAILABLE, Utterance
from asrtune.corpus.kaldi import read_optional

_MAX_PAUSE_SECONDS = 2.0


def previous_texts(folder: Path, utterances: Sequence[Utterance]) -> dict[str, str]:
    """From `text.prev`, or else the clip of this set that comes just before in its recording."""
    texts = {u.id: u.text for u in utterances}
    sources = ((key, *value.split()) for key, value in read_optional(folder / "utt2source").items())
    spans = sorted((name, float(a), float(b), key) for key, name, a, b in sources if key in texts)
    found = {
        key: texts[earlier]
        for (recording, _, end, earlier), (name, start, _, key) in pairwise(spans)
        if name == recording and abs(start - end) <= _MAX_PAUSE_SECONDS
    }
    found |= read_optional(folder / "text.prev")
    return {key: text for key, text in found.items() if text != NOT_AVAILABLE}
