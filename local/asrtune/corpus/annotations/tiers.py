"""Choose an annotation file's transcript tiers, clean their text, and find overlapping speech."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import combinations
from pathlib import Path

from asrtune.corpus.annotations.parse import Interval, Tier
from asrtune.corpus.rows import LeftOut
from asrtune.errors import UserError
from asrtune.text import clean

_TRANSCRIPT = {
    "tx", "txt", "text", "transcript", "transcription", "orthography", "orthographic", "ort",
    "ortho", "utterance", "utterances", "sentence", "sentences", "phrase", "speech",
}  # fmt: skip
_SOMETHING_ELSE = {
    "ft", "fte", "translation", "gloss", "gls", "ge", "mb", "morph", "morpheme", "morphemes", "pos",
    "ps", "ref", "id", "segnum", "note", "notes", "nt", "comment", "comments", "gesture",
    "gestures", "noise", "events", "phone", "phones", "phoneme", "phonemes", "phonetic", "ipa",
    "syllable", "syllables", "word", "words", "mau", "kan",
}  # fmt: skip
_MAX_SHARED_SHARE = 0.5  # of a tier's time; two speakers overlap less than two tiers of one do
_OVERLAP_SECONDS = 0.2  # overlap that is tolerated, as between subtitle cues
_SAMPLE_CHARACTERS = 60
_UNKNOWN_WORDS = re.compile(
    r"(?<!\w)(?:xxx+|yyy|www(?!\.\w))(?!\w)|\(\(\s*\)\)|\(\?+\)|\?{3,}"
    r"|[\[(<{]+\s*(?:unk|unclear|unintelligible|inaudible|incomprehensible|foreign)\b",
    re.IGNORECASE,
)
_SOUNDS_AND_PAUSES = re.compile(
    r"\[[^][]*\]|<[^<>]*>|\{[^{}]*\}|\(\([^()]*\)\)|\([\d.]+\)|(?<!\S)#(?!\S)"
)
_SILENCE = {"sil", "sp", "spn", "pau"}  # as aligners label it


def choose_tiers(tiers: Sequence[Tier], patterns: Sequence[str], path: Path) -> list[Tier]:
    """Return the tiers that match `patterns`, or else those that are clearly the transcript."""
    tiers = [tier for tier in tiers if any(item.text.strip() for item in tier.intervals)]
    if patterns:
        chosen = named(tiers, patterns)
    else:
        possible = [tier for tier in tiers if not _words_naming(tier) & _SOMETHING_ELSE]
        chosen = [tier for tier in possible if _words_naming(tier) & _TRANSCRIPT] or possible
        chosen = chosen if all(_take_turns(*pair) for pair in combinations(chosen, 2)) else []
    if tiers and not chosen:
        problem = "no tier has such a name" if patterns else "the transcript's tier is not clear"
        samples = "".join(f"\n  {tier.name}: {_sample(tier)}" for tier in tiers)
        raise UserError(
            f"{path}: {problem}. Give --tier for each speaker's, or a pattern such as "
            f"--tier 'tx@*'. It has:{samples}"
        )
    return chosen


def named(tiers: Sequence[Tier], patterns: Sequence[str]) -> list[Tier]:
    def is_named(name: str) -> bool:
        return any(name == p.lower() or fnmatchcase(name, p.lower()) for p in patterns)

    return [tier for tier in tiers if is_named(tier.name.lower())]


def overlapping(spans: Sequence[tuple[float, float]]) -> set[int]:
    """Return the indices of the spans that overlap another by more than just their edges."""
    found, open_spans = set[int](), list[int]()
    for n in sorted(range(len(spans)), key=spans.__getitem__):
        start, end = spans[n]
        open_spans = [m for m in open_spans if spans[m][1] - start > _OVERLAP_SECONDS]
        if open_spans and end > start:  # even a short word inside another's turn is an overlap
            found |= {n, *open_spans}
        open_spans.append(n)
    return found


def _words_naming(tier: Tier) -> set[str]:
    """Return the words of a tier's name and kind, less `@speaker`, which could match anything."""
    return set(re.findall(r"[^\W\d_]+", f"{tier.name.partition('@')[0]} {tier.kind}".lower()))


def _take_turns(first: Tier, second: Tier) -> bool:
    mine, theirs = (
        [(a, b) for _, a, b, text in tier.intervals if a is not None and b and text.strip()]
        for tier in (first, second)
    )
    lengths = [sum(end - start for start, end in spans) for spans in (mine, theirs)]
    covered, reach = 0.0, 0.0
    for start, end in sorted(mine + theirs):
        covered, reach = covered + max(end - max(start, reach), 0), max(end, reach)
    is_one_speaker = bool(first.speaker) and first.speaker == second.speaker
    # A listener's few words may all fall within the other's turns, so the longer tier counts.
    return not is_one_speaker and sum(lengths) - covered <= _MAX_SHARED_SHARE * max(lengths)


def _sample(tier: Tier) -> str:
    first: Interval = next(item for item in tier.intervals if item.text.strip())
    return " ".join(first.text.split())[:_SAMPLE_CHARACTERS]


def without_marks(text: str) -> str:
    """Return the spoken words without the transcribers' marks, or "" if there are none.

    Raise `LeftOut` if a word is marked unintelligible, since the transcript would lack it.
    """
    if mark := _UNKNOWN_WORDS.search(text):
        raise LeftOut(f"a word could not be made out: {mark[0]}")
    words = re.sub(r" (?=[,.](?: |$))", "", clean(_SOUNDS_AND_PAUSES.sub(" ", text)))
    return words if re.search(r"[^\W_]", words) and words not in _SILENCE else ""
