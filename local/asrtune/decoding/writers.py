"""The transcription of a recording, and its formatting as text, SRT, WebVTT or JSON."""

import html
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from asrtune.decoding.cues import lines
from asrtune.models.hypothesis import Segment


@dataclass(frozen=True)
class Transcription:
    source: str  # the file's path as it was given
    text: str = ""
    lang: str = ""  # given, recorded in the model or detected; empty if the model uses none
    seconds: float = 0.0
    segments: Sequence[Segment] = ()  # each short enough to be one subtitle
    words: Sequence[Segment] = ()  # only CTC models give these
    error: str = ""  # why it could not be transcribed
    looped: bool = False  # whether a part was decoded again, after a repetition loop
    notes: Sequence[str] = ()  # remarks on the file: which track was used, and any damage

    def as_text(self) -> str:
        return f"{self.text}\n"

    def as_srt(self) -> str:
        cues = enumerate(self._cues(","), 1)
        return "".join(f"{number}\n{times}\n{text}\n\n" for number, (times, text) in cues)

    def as_vtt(self) -> str:
        cues = (f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in self._cues("."))
        return "WEBVTT\n\n" + "".join(cues)

    def as_json(self) -> str:
        """Format the transcription as one line of JSON."""

        def rows(phrases: Sequence[Segment]) -> list[dict[str, object]]:
            return [{"start": round(a, 3), "end": round(b, 3), "text": t} for t, a, b in phrases]

        record = {"file": self.source, "lang": self.lang, "seconds": round(self.seconds, 3)}
        record |= {"text": self.text, "segments": rows(self.segments)}
        if self.words:
            record["words"] = rows(self.words)
        return json.dumps(record, ensure_ascii=False) + "\n"

    def _cues(self, point: str) -> Iterator[tuple[str, str]]:
        for text, start, end in self.segments:
            yield f"{_clock(start, point)} --> {_clock(end, point)}", "\n".join(lines(text))


def _clock(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"
