"""Parse the tiers of an ELAN, Praat, CHAT or STM file. Each library is imported on first use."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote
from xml.etree import ElementTree

from asrtune.corpus.numbers import parse_seconds
from asrtune.corpus.rows import BadRow, Corpus
from asrtune.text import read_lines

_QUOTED = re.compile(r'"([^"]*)"')
_BULLET = re.compile(r"\x15[^\x15]*?(\d+)_(\d+)-?\x15")
_CHAT_CODES = re.compile(r'&=\S+|(?<!\S)\*\w+|\+[/"!]*(?=[.?!]+$)|[‡„↑↓⇗↗→↘⇘≈≋ˈˌ^]|(?<=\w):+')
_STM_LABEL = re.compile(r"<[^<>]*>\s*")
_STM_UNSCORED = ("ignore_time_segment_in_scoring", "inter_segment_gap")


class Interval(NamedTuple):
    line: int  # the line number, or the position in the tier if the format is not line-based
    start: float | None  # None if it was never aligned with the audio
    end: float | None
    text: str


class Tier(NamedTuple):
    name: str
    intervals: list[Interval]
    speaker: str = ""  # set if the file states it separately from the tier's name
    kind: str = ""  # the type of content, also only if stated separately
    media: tuple[str, ...] = ()  # the names that the file gives its recording, the likeliest first
    channel: int | None = None  # counted from 0


def is_annotations(path: Path) -> bool:
    return path.suffix.lower() in _PARSERS


def is_all_speech(path: Path) -> bool:
    """Return whether the file's format makes every tier a speaker's transcript."""
    return path.suffix.lower() in (".cha", ".stm")


def read_tiers(path: Path, encoding: str, corpus: Corpus) -> list[Tier]:
    """Return a file's tiers, adding bad lines to `corpus`. Raise `BadRow` if it is unparsable."""
    name, parse = _PARSERS[path.suffix.lower()]
    lines = list(read_lines(path, encoding))
    try:
        return list(parse(lines, path, corpus))
    except (ValueError, IndexError, ElementTree.ParseError) as error:
        raise BadRow(f"not a whole {name} file: {error}") from None


def _elan(lines: list[str], path: Path, corpus: Corpus) -> Iterator[Tier]:
    from rustling.elan import ELAN

    document = "\n".join(lines).strip()
    (tiers,) = ELAN.from_strs([document]).tiers()
    described = ElementTree.fromstring(document).findall("HEADER/MEDIA_DESCRIPTOR")
    described.sort(key=lambda media: not media.get("MIME_TYPE", "").startswith("audio"))
    urls = (media.get(key) for media in described for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL"))
    names = tuple(unquote(url).removeprefix("file://") for url in urls if url)
    origins = {int(media.get("TIME_ORIGIN", 0)) for media in described} or {0}
    if len(origins) > 1 and not described[0].get("MIME_TYPE", "").startswith("audio"):
        raise BadRow("its recordings start at different times, and none is the audio")
    origin = int(described[0].get("TIME_ORIGIN", 0)) if described else 0
    names = names[:2] if len(origins) > 1 else names  # the times fit only the first

    def seconds(milliseconds: int | None) -> float | None:
        return None if milliseconds is None else (origin + milliseconds) / 1000

    for tier in tiers.values():
        intervals: list[Interval] = []
        parent = None
        for n, item in enumerate(tier.annotations, 1):
            interval = Interval(n, seconds(item.start_time), seconds(item.end_time), item.value)
            if intervals and item.parent_id and item.parent_id == parent:  # words of one utterance
                earlier = intervals.pop()
                interval = earlier._replace(end=interval.end, text=f"{earlier.text} {item.value}")
            intervals.append(interval)
            parent = item.parent_id
        yield Tier(tier.id, intervals, tier.participant, tier.linguistic_type_ref, names)


def _praat(lines: list[str], path: Path, corpus: Corpus) -> Iterator[Tier]:
    from rustling.textgrid import IntervalTier, TextGrid

    # The parser accepts only single-line ASCII labels, so they are percent-encoded for it.
    text = _QUOTED.sub(lambda label: f'"{quote(label[1])}"', "\n".join(lines).strip())
    (tiers,) = TextGrid.from_strs([text]).tiers()
    for tier in (tier for tier in tiers if isinstance(tier, IntervalTier)):
        items = enumerate(tier.intervals, 1)
        intervals = [Interval(n, x.xmin, x.xmax, unquote(x.text)) for n, x in items]
        yield Tier(unquote(tier.name), intervals)


def _chat(lines: list[str], path: Path, corpus: Corpus) -> Iterator[Tier]:
    """Yield a tier per speaker, with the words as spoken: fillers, repetitions, no corrections."""
    from rustling.chat import CHAT

    chat = CHAT.from_strs(["\n".join(lines)], strict=False, mor_tier=None, gra_tier=None)
    said = [u for u in chat.utterances() if u.participant]
    numbers = [n for n, line in enumerate(lines, 1) if line.startswith("*")]
    headers = (line.partition(":")[2] for line in lines if line.startswith("@Media:"))
    media = tuple(header.partition(",")[0].strip() for header in headers)
    tiers = defaultdict(list)
    for number, utterance in zip(numbers, said, strict=True):
        times = [int(t) / 1000 for pair in _BULLET.findall(utterance.annotated or "") for t in pair]
        words = re.sub(r"(?<=\w)[+_](?=\w)", " ", _CHAT_CODES.sub("", utterance.audible or ""))
        text = re.sub(r"\s+(?=[,.?!])", "", words)
        span = min(times, default=None), max(times, default=None)
        tiers[utterance.participant].append(Interval(number, *span, text))
    for code, intervals in tiers.items():  # a code such as CHI is a new person in each file
        yield Tier(str(code), intervals, f"{path.stem}_{code}", media=media)


def _stm(lines: list[str], path: Path, corpus: Corpus) -> Iterator[Tier]:
    """Parse `file channel speaker start end [<labels>] words` lines. Channels count from 1."""
    tiers = defaultdict(list)
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.lstrip().startswith(";;"):
            continue
        with corpus.rejecting(path, number):
            name, channel, speaker, start, end, text = [*line.split(None, 5), *[""] * 5][:6]
            if not (end and re.fullmatch(r"[A-Pa-p]|[1-9]\d?", channel)):
                raise BadRow("not `file channel speaker start end words`")
            index = int(channel) - 1 if channel.isdigit() else ord(channel.upper()) - ord("A")
            text = text[label.end() :] if (label := _STM_LABEL.match(text)) else text
            if text.strip().lower() not in _STM_UNSCORED and speaker not in _STM_UNSCORED:
                span = parse_seconds(start), parse_seconds(end)
                tiers[name, index, speaker].append(Interval(number, *span, _stm_words(text)))
    for (name, index, speaker), intervals in tiers.items():
        yield Tier(speaker, intervals, speaker, media=(name,), channel=index)


def _stm_words(text: str) -> str:
    """Take the first of `{ a / b }`, and keep a `(word)` that is optional for scoring."""
    text = re.sub(r"\{\s*([^{}/]*?)\s*/[^{}]*\}", r"\1", text)
    text = re.sub(r"(?<!\S)\(([^\s()]+)\)(?!\S)", r"\1", text)
    return re.sub(r"(?<=\S)\(\d\)|(?<!\S)(?:%\w+|@)(?!\S)", "", text)  # a variant; a hesitation


_PARSERS: dict[str, tuple[str, Callable[[list[str], Path, Corpus], Iterator[Tier]]]] = {
    ".eaf": ("ELAN", _elan),
    ".textgrid": ("TextGrid", _praat),
    ".cha": ("CHAT", _chat),
    ".stm": ("STM", _stm),
}
