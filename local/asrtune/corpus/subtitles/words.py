"""Strip markup, descriptions of sounds and speaker labels from subtitles, leaving the speech.

Doubtful text is kept, because dropping a spoken word would train the model to skip it.
"""

import html
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from asrtune.corpus.subtitles.parse import Cue
from asrtune.text import clean

_MARKUP = re.compile(r"<rt>[^<]*|</?[a-zA-Z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")
_SIGNS = re.compile(r"[♪♫\u200e\u200f\u202a-\u202e]")
_DESCRIPTION = re.compile(r"\[[^][]*\]|【[^【】]*】")
_ASIDE = re.compile(r"[(（][^()（）]*[)）]|(?<!\S)\*[^*]+\*(?!\S)")
_TURN = re.compile(r"^\s*(?:>>+|[-–—]+(?!\d))\s*")
_LABEL = re.compile(r"([^\W\d_][\w .'#-]{0,30})(?::\s+|:$|：\s*)")
_SENTENCE_END = re.compile(r"[.!?…:。！？؟।։\])）♪♫*][\"'”’»」]*$")
_MIN_TURNS = 3  # occurrences that make a name a speaker label, if its case does not mark it
_SPOKEN_CAPITALS = {"OK", "O.K."}

CENSORED = "_censored_"  # replaces a censored word, and survives cleaning like any word
_LETTER = r"[^\W\d_]"
_CENSOR_MARK = re.compile(
    r"\[\s*_+\s*\]"  # YouTube's
    r"|[\[(]\s*(?:bleep(?:s|ed)?|censored|expletive(?: deleted)?)\s*[\])]"
    rf"|(?<={_LETTER} )[\[(]be+p[\])](?= {_LETTER})"  # elsewhere, a beep is only a sound
    rf"|{_LETTER}\*{{2,}}|(?<={_LETTER} )\*{{3,}}|\*{{3,}}(?= ?{_LETTER})"
    rf"|{_LETTER}\*(?!in){_LETTER}"  # but German has Lehrer*innen
    rf"|{_LETTER}[#$%@&*]{{3,}}|{_LETTER}_{{3,}}",
    re.IGNORECASE,
)


@dataclass
class Removed:
    """Counts of the speaker labels and descriptions of sounds that were removed."""

    labels: Counter[str] = field(default_factory=Counter)
    sounds: Counter[str] = field(default_factory=Counter)


def spoken(cues: Sequence[Cue], removed: Removed) -> list[Cue]:
    """Return the cues with only their spoken words. A cue with no speech gets no lines."""
    texts = [html.unescape(_MARKUP.sub("", "\n".join(cue.lines))).strip() for cue in cues]
    ends = [bool(_SENTENCE_END.search(text)) for text in texts]
    is_punctuated = 2 * sum(ends) > len(ends)  # otherwise a missing full stop means nothing
    goes_on = [False, *(is_punctuated and not ended for ended in ends)]
    turns = [_turns(*pair, removed.sounds) for pair in zip(texts, goes_on, strict=False)]
    labels = Counter(m[1] for lines in turns for x, _ in lines if (m := _LABEL.match(x)))

    def unlabelled(line: str, is_within_sentence: bool) -> str:
        if not (match := _LABEL.match(line)) or match[1] in _SPOKEN_CAPITALS:
            return line
        name, rest = match[1], line[match.end() :]
        runs_on, is_frequent = rest[:1].islower(), labels[name] >= _MIN_TURNS
        if name.isupper() and not rest.isupper():
            is_label = not runs_on or (is_frequent and not is_within_sentence)
        else:
            is_name = is_frequent and not any(word[0].islower() for word in name.split())
            is_label = is_name and not (is_within_sentence or (runs_on and is_punctuated))
        removed.labels.update([name] * is_label)
        return rest if is_label else line

    kept = ([unlabelled(*line) for line in lines] for lines in turns)
    return [
        cue._replace(lines=[line for line in lines if re.search(r"\w", line)])
        for cue, lines in zip(cues, kept, strict=True)
    ]


def _turns(text: str, goes_on: bool, sounds: Counter[str]) -> list[tuple[str, bool]]:
    """Return a cue's lines without sounds, each with whether it begins within a sentence.

    `goes_on` is whether the cue does. Lines are cleaned together, as a description may span two.
    """

    def dropped(sound: re.Match[str]) -> str:
        sounds[clean(sound[0])] += 1
        return ""

    def is_within_sentence(before: str) -> bool:
        *earlier, line = before.split("\n")
        if _TURN.match(line) or ":" in line:
            return any(map(str.isalnum, line.rpartition(":")[2]))
        last = "\n".join(earlier).strip()
        follows = bool(last) and not _SENTENCE_END.search(last)
        return any(map(str.isalnum, line)) or follows or (goes_on and not last)

    def unless_spoken(aside: re.Match[str]) -> str:
        """Keep a bracketed aside within a sentence, unless it is in capitals or stands alone."""
        before, after = text[: aside.start()], text[aside.end() :]
        is_alone = not before.rpartition("\n")[2].strip() and not after.partition("\n")[0].strip()
        is_sound = aside[0].isupper() or after.startswith(":") or (is_alone and not after.strip())
        return aside[0] if is_within_sentence(before) and not is_sound else dropped(aside)

    text = _DESCRIPTION.sub(dropped, _CENSOR_MARK.sub(CENSORED, _SIGNS.sub("", text)))
    lines = _ASIDE.sub(unless_spoken, text).split("\n")
    return [
        (
            clean(_TURN.sub("", line)).lstrip(": "),
            not _TURN.match(line) and is_within_sentence("\n".join([*lines[:n], ""])),
        )
        for n, line in enumerate(lines)
    ]
