"""Leaving only what is spoken: no markup, no descriptions of sounds, no speakers' names."""

import html
import re
from collections import Counter
from collections.abc import Sequence

from asrtune.corpus.subtitles.parse import Cue
from asrtune.text import clean

_MARKUP = re.compile(r"<rt>[^<]*|</?[a-zA-Z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")
_DESCRIPTION = re.compile(r"\[[^][]*\]|【[^【】]*】|[♪♫\u200e\u200f\u202a-\u202e]")
_ASIDE = re.compile(r"[(（][^()（）]*[)）]|(?<!\S)\*[^*]+\*(?!\S)")
_TURN = re.compile(r"^\s*(?:>>+|[-–—]+(?!\d))\s*")
_LABEL = re.compile(r"([^\W\d_][\w .'#-]{0,30})(?::\s+|:$|：\s*)")
_MIN_TURNS = 3  # of a name that is not in capitals


def spoken(cues: Sequence[Cue]) -> list[Cue]:
    """A cue with no speech is left with no lines."""
    plain = [_without_sounds(cue.lines) for cue in cues]
    labels = Counter(m[1] for lines in plain for line in lines if (m := _LABEL.match(line)))

    def unlabelled(line: str) -> str:
        if not (match := _LABEL.match(line)):
            return line
        name, rest = match[1], line[match.end() :]
        stands_out = name.isupper() and not rest.isupper()
        is_name = labels[name] >= _MIN_TURNS and not any(w[0].islower() for w in name.split())
        return rest if stands_out or is_name else line

    return [
        cue._replace(lines=[line for line in map(unlabelled, lines) if re.search(r"\w", line)])
        for cue, lines in zip(cues, plain, strict=True)
    ]


def _without_sounds(lines: Sequence[str]) -> list[str]:
    """They are joined first, since a description may run over two lines."""
    text = _DESCRIPTION.sub("", html.unescape(_MARKUP.sub("", "\n".join(lines))))

    def unless_spoken(aside: re.Match[str]) -> str:
        """Brackets within a sentence hold speech, unless they hold capitals."""
        before = text[: aside.start()].rpartition("\n")[2]
        is_within = any(map(str.isalnum, before.rpartition(":")[2]))
        ends_a_label = text.startswith(":", aside.end())
        return aside[0] if is_within and not (aside[0].isupper() or ends_a_label) else ""

    turns = _ASIDE.sub(unless_spoken, text).split("\n")
    return [clean(_TURN.sub("", line)).lstrip(": ") for line in turns]
