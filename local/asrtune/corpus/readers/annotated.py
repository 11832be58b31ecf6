"""Read recordings with an ELAN, Praat, CHAT or STM file. Each speaker's turn becomes a clip."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from asrtune.corpus.annotations.parse import Interval, Tier, is_all_speech, read_tiers
from asrtune.corpus.annotations.tiers import choose_tiers, named, overlapping, without_marks
from asrtune.corpus.readers.fields import make_row
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import has_audio_suffix, stem
from asrtune.corpus.rows import BadRow, Corpus, LeftOut, Recording
from asrtune.progress import some_of

_MEDIA_FOLDERS = (".", "media", "audio", "wav", "../media", "../audio", "../wav", "../sph", "..")


class Turn(NamedTuple):
    recording: Recording
    speaker: str
    interval: Interval
    is_wanted: bool = True  # if false, it is used only to detect overlapping speech


def read_annotated(paths: Sequence[Path], speaker: str, options: ReadOptions) -> Corpus:
    """Read annotation files. `speaker` is used for a file whose only tier names no speaker."""
    corpus, used, unused = Corpus(), dict[str, None](), dict[str, None]()
    for path in paths:
        with corpus.rejecting(path, 1):
            tiers = read_tiers(path, options.encoding, corpus)
            if is_all_speech(path):
                chosen = (options.tiers and named(tiers, options.tiers)) or tiers
            else:
                chosen = choose_tiers(tiers, options.tiers, path)
                used |= dict.fromkeys(tier.name for tier in chosen)
                unused |= dict.fromkeys(tier.name for tier in tiers if tier not in chosen)
            if not chosen:
                raise BadRow("no transcript: none of its tiers has text")
            turns: list[Turn] = []
            for tier in tiers if is_all_speech(path) else chosen:
                own = tier.name.rpartition("@")[2] if len(chosen) > 1 else speaker
                with corpus.rejecting(path, tier.intervals[0].line):
                    recording, is_wanted = _recording(path, tier, options), tier in chosen
                    turns += (
                        Turn(recording, tier.speaker or own, x, is_wanted) for x in tier.intervals
                    )
            add_turns(turns, path, corpus, options)
    if used:
        others = f", and not from {some_of(list(unused))}" if unused else ""
        corpus.notes.append(
            f"The words in {paths[0].parent} are from the tiers {some_of(list(used))}{others}."
        )
    return corpus


def add_turns(turns: Iterable[Turn], path: Path, corpus: Corpus, options: ReadOptions) -> None:
    """Add a row to `corpus` for each turn that has words, unless it overlaps another turn."""
    by_recording = defaultdict(list)
    for turn in filter(_has_speech, turns):
        by_recording[turn.recording].append(turn)
    for recording, members in by_recording.items():
        crowded = overlapping([(t.interval.start or 0, t.interval.end or 0) for t in members])
        for n, (_, speaker, (line, start, end, text), is_wanted) in enumerate(members):
            with corpus.rejecting(path, line):
                if not is_wanted:
                    raise LeftOut(f"not a speaker that --tier names: {speaker}")
                if start is None or end is None:
                    raise LeftOut("not aligned with the recording")
                if n in crowded:
                    raise LeftOut(f"overlapping speech: {speaker or 'somebody'} at {start:g} s")
                fields = {"text": without_marks(text), "start": str(start), "end": str(end)}
                fields |= {
                    "id": f"{stem(recording.path)}-{round(start * 1000):08d}",
                    "speaker": speaker,
                }
                corpus.rows.append(make_row(path, line, recording, fields, options))


def _has_speech(turn: Turn) -> bool:
    try:
        return bool(without_marks(turn.interval.text))
    except LeftOut:
        return True


def _recording(path: Path, tier: Tier, options: ReadOptions) -> Recording:
    """Search nearby folders for the recording that the file names, or else one with its stem."""
    names = [*tier.media, *(PureWindowsPath(name).name for name in tier.media)]
    names += [path.stem] * (tier.channel is None)  # an STM file may cover many recordings
    for name in names:
        for folder in _MEDIA_FOLDERS:
            found = options.finder.audio(str(path.parent / folder), name)
            if found and has_audio_suffix(found.path):
                return found if tier.channel is None else found._replace(channel=tier.channel)
    raise BadRow(f"no audio beside it: {names[0]}")
