"""Choose which of a file's audio tracks to decode."""

from typing import Any

from av.stream import Disposition

from asrtune.corpus.rows import BadRow
from asrtune.language import is_code, is_same

_NOT_THE_DIALOGUE = Disposition.comment | Disposition.visual_impaired


def choose_track(container: Any, lang: str, notes: list[str]) -> Any:
    """Return the track in `lang`, or else the default one, or else the first.

    A commentary or an audio description comes after the others of its language.
    """
    tracks = container.streams.audio
    if not tracks:
        raise BadRow("audio cannot be decoded: no such audio track")
    if len(tracks) == 1:
        return tracks[0]

    def rank(track: Any) -> tuple[bool, bool, bool]:
        is_default = bool(track.disposition & Disposition.default)
        return _is_in(track, lang), not track.disposition & _NOT_THE_DIALOGUE, is_default

    chosen = max(tracks, key=rank)
    is_in_lang, _, is_default = rank(chosen)
    why = f"tagged {lang}" if is_in_lang else "the default" if is_default else "the first"
    tags = ", ".join(track.language or "untagged" for track in tracks)
    number = tracks.index(chosen) + 1
    notes.append(f"several audio tracks ({tags}): number {number} is used, which is {why}")
    return chosen


def _is_in(track: Any, lang: str) -> bool:
    return bool(lang and is_code(tag := track.language or "") and is_same(tag, lang))
