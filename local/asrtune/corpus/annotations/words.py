"""Taking transcribers' marks out of a transcript."""

import re

from asrtune.corpus.rows import LeftOut
from asrtune.text import clean

_UNKNOWN_WORDS = re.compile(
    r"(?<!\w)(?:xxx+|yyy|www(?!\.\w))(?!\w)|\(\(\s*\)\)|\(\?+\)|\?{3,}"
    r"|[\[(<{]+\s*(?:unk|unclear|unintelligible|inaudible|incomprehensible|foreign)\b",
    re.IGNORECASE,
)
_SOUNDS_AND_PAUSES = re.compile(
    r"\[[^][]*\]|<[^<>]*>|\{[^{}]*\}|\(\([^()]*\)\)|\([\d.]+\)|(?<!\S)#(?!\S)"
)
_SILENCE = {"sil", "sp", "spn", "pau"}  # as aligners label it


def without_marks(text: str) -> str:
    """Return the words that were said, or nothing if there are none.

    Raises `LeftOut` where the transcriber could not make out a word, as its text would lack it.
    """
    if mark := _UNKNOWN_WORDS.search(text):
        raise LeftOut(f"a word could not be made out: {mark[0]}")
    words = re.sub(r" (?=[,.](?: |$))", "", clean(_SOUNDS_AND_PAUSES.sub(" ", text)))
    return words if re.search(r"[^\W_]", words) and words not in _SILENCE else ""
