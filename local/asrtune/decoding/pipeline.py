"""Transcribing recordings of any length and number, in bounded memory.

A recording that fits the model's window is decoded whole, like a test clip in stage 4. A longer one
is cut at its pauses. Pieces of many recordings are pooled, and decoded in batches by length.
"""

import math
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from asrtune.corpus.audio import SAMPLE_RATE, Pcm, Wave, padded, to_wave
from asrtune.corpus.datadir import Utterance
from asrtune.corpus.rows import BadRow, CutShort
from asrtune.decoding.batching import Method, decode_clips
from asrtune.decoding.cues import cues_of_segment, cues_of_words, join
from asrtune.decoding.segmentation import Piece, VadOptions, pieces
from asrtune.decoding.writers import Transcription
from asrtune.errors import UserError
from asrtune.models.hypothesis import Hypothesis, Segment
from asrtune.models.runtime import Runtime
from asrtune.models.window import Padding
from asrtune.progress import Meter

Audio = str | os.PathLike[str] | Wave  # a file, or samples at 16 kHz between -1 and 1
Progress = Callable[[float], None]  # is called with each increment of seconds transcribed

_POOL_SECONDS = 900
_BLOCK_SAMPLES = 30 * SAMPLE_RATE
CUE_SECONDS = 7
_LANGUAGE_SAMPLES = 12  # the most blocks sampled to detect a language; over half as many are kept
_MIN_REST_SECONDS, _MIN_ADVANCE_SECONDS = 1.2, 0.5


@dataclass(eq=False)
class _Recording:
    source: str
    lang: str
    seconds: float = 0.0  # read so far
    error: str = ""
    notes: list[str] = field(default_factory=list)
    decoded: list[tuple[Segment, Hypothesis]] = field(default_factory=list)  # in recording time


class _Clip(NamedTuple):
    recording: _Recording
    piece: Piece
    is_whole: bool = False

    @property
    def seconds(self) -> float:
        return len(self.piece.audio) / SAMPLE_RATE

    @property
    def lang(self) -> str:
        return self.recording.lang

    def load(self) -> Wave:
        return self.piece.audio


class Pipeline:
    """A loaded model that transcribes files or arrays. `asrtune.api.load` creates one."""

    def __init__(self, runtime: Runtime, lang: str, short_seconds: float) -> None:
        """Clips up to `short_seconds` get short windows. An empty `lang` is detected per file."""
        self._runtime, self._target_encoder = runtime, runtime.target_encoder
        self._lang, self._short_seconds = lang, short_seconds
        full = self._target_encoder.window_seconds
        if not self._target_encoder.fixed_window:  # such a model times words and gains from context
            self._style = VadOptions(full / 2, full, joined=full / 2, gap=1)
        elif short_seconds >= CUE_SECONDS:  # short windows have no timestamps, so a piece is a cue
            self._style = VadOptions(CUE_SECONDS, full - 1, joined=CUE_SECONDS, gap=1)
        else:  # every window costs the same, so fill it
            self._style = VadOptions(full - 1, full - 1, joined=full - 1, gap=full)

    def __call__(self, recording: Audio, times: bool = True) -> Transcription:
        """Transcribe one recording. Raise a `UserError` if it cannot be read."""
        (result,) = self.transcribe([recording], times)
        if result.error:
            raise UserError(f"{result.source or 'the array'}: {result.error}")
        return result

    def transcribe(
        self,
        recordings: Audio | Iterable[Audio],
        times: bool = True,
        progress: Progress | None = None,
    ) -> Iterator[Transcription]:
        """Yield a result per recording, in order. A read failure only sets that one's `error`."""
        if isinstance(recordings, str | os.PathLike | np.ndarray):
            recordings = [recordings]
        waiting: deque[_Recording] = deque()
        pool: list[_Clip] = []
        pooled = read = told = 0.0  # seconds

        def flush(reached: float) -> None:
            nonlocal pool, pooled, told
            for seconds in self._decode(pool):
                if progress:
                    progress((reached - told) * seconds / pooled)
            if progress and not pool:
                progress(reached - told)
            pool, pooled, told = [], 0.0, reached

        for audio in recordings:
            name = "" if isinstance(audio, np.ndarray) else os.fspath(audio)
            recording = _Recording(name, self._lang)
            for clip in self._clips(recording, audio, times):
                pool.append(clip)
                if (pooled := pooled + clip.seconds) >= _POOL_SECONDS:
                    flush(read + clip.piece.start + clip.seconds)
                    while waiting:
                        yield _result(waiting.popleft(), times)
            waiting.append(recording)
            read += recording.seconds
        flush(read)
        yield from (_result(recording, times) for recording in waiting)

    def _clips(self, recording: _Recording, audio: Audio, times: bool) -> Iterator[_Clip]:
        try:
            blocks = _blocks(recording, audio, self._lang)
            head = list(islice(blocks, 2))
            if not recording.seconds:
                raise BadRow("audio is empty")
            if not recording.lang and len(head) > 1:
                recording.lang = self._main_language(audio)
            if (
                not times
                and len(head) == 1
                and recording.seconds <= self._target_encoder.window_seconds
            ):
                clips: Iterable[_Clip] = [_Clip(recording, Piece(0, head[0]), is_whole=True)]
            else:
                clips = (_Clip(recording, p) for p in pieces(chain(head, blocks), self._style))
            for clip in clips:
                recording.lang = recording.lang or self._detect(clip.load())
                yield clip
        except BadRow as fault:
            recording.error = str(fault)

    def _main_language(self, audio: Audio) -> str:
        """Return the language of most speech in samples from all over a recording, or ""."""
        can_be_read_again = isinstance(audio, np.ndarray) or os.path.isfile(audio)
        if not (can_be_read_again and self._target_encoder.language_code("en")):
            return ""
        source = "" if isinstance(audio, np.ndarray) else os.fspath(audio)
        votes, window = Counter[str](), self._target_encoder.window_seconds
        for block in _evenly_spaced(_blocks(_Recording(source, ""), audio, "")):
            if parts := [piece.audio for piece in pieces([block], VadOptions(window, window))]:
                speech = np.concatenate(parts)[: round(window * SAMPLE_RATE)]
                votes[self._detect(speech)] += len(speech)
        return max(votes, key=votes.__getitem__, default="")

    def _detect(self, speech: Wave) -> str:
        if not self._target_encoder.language_code("en"):
            return ""
        if found := self._runtime.detect(padded(speech, self._target_encoder.window_seconds)):
            return found
        raise UserError("This model cannot tell languages apart. Name one, as in --lang sv.")

    def _decode(self, pool: list[_Clip]) -> Iterator[float]:
        """Decode the pooled clips, and yield the seconds of each as it finishes."""
        runtime = self._runtime
        short = [clip for clip in pool if clip.seconds <= self._short_seconds]
        full = [clip for clip in pool if clip.seconds > self._short_seconds]
        untimed = [clip for clip in full if clip.is_whole]
        timed, is_first_pass = [clip for clip in full if not clip.is_whole], True
        while timed:
            found, timed = decode_clips(runtime, timed, "full", runtime.transcribe_timed), []
            for clip, transcript in found:
                if is_first_pass and not transcript.text:  # the model may have lost timestamps
                    untimed.append(clip)
                    continue
                rest = _remainder(clip, transcript)
                timed += [rest] if rest else []
                _keep(clip, transcript, done := clip.seconds - (rest.seconds if rest else 0))
                yield done
            is_first_pass = False
        for clip, transcript in chain(
            decode_clips(runtime, short, "short"), decode_clips(runtime, untimed, "full")
        ):
            _keep(clip, transcript, clip.seconds)
            yield clip.seconds


def decode_utterances(
    runtime: Runtime,
    utterances: Sequence[Utterance],
    padding: Padding,
    meter: Meter,
    method: Method | None = None,
) -> dict[str, Hypothesis]:
    """Decode prepared clips of any length, and return the hypotheses by id.

    Those that fit the model's window are decoded whole, by `method` if that is given. Longer
    ones go through a `Pipeline`, just as in `asrtune transcribe`.
    """
    window, found = runtime.target_encoder.window_seconds, {}
    for lang in sorted({u.lang for u in utterances if u.seconds > window}):
        long = [u for u in utterances if u.seconds > window and u.lang == lang]
        pipeline = Pipeline(runtime, lang, math.inf if padding == "short" else 0)
        for u, result in zip(long, pipeline.transcribe(u.load() for u in long), strict=True):
            found[u.id] = Hypothesis(
                result.text, result.looped, (*result.words,), (*result.segments,)
            )
            meter.advance()
    fitting = [u for u in utterances if u.seconds <= window]
    for u, hypothesis in decode_clips(runtime, fitting, padding, method):
        found[u.id] = hypothesis
        meter.advance()
    return found


def _evenly_spaced(blocks: Iterator[Wave]) -> list[Wave]:
    """Return a few evenly spaced blocks from a stream of any length."""
    kept, stride = list[Wave](), 1
    for number, block in enumerate(blocks):
        if number % stride == 0:
            kept.append(block)
        if len(kept) > _LANGUAGE_SAMPLES:
            kept, stride = kept[::2], 2 * stride
    return kept


def _blocks(recording: _Recording, audio: Audio, track_lang: str) -> Iterator[Wave]:
    blocks: Iterable[Wave]
    if not isinstance(audio, np.ndarray):
        blocks = map(to_wave, _decoded(recording, track_lang))
    elif audio.ndim == 1 and audio.dtype.kind == "f" and np.isfinite(audio).all():
        starts = range(0, len(audio), _BLOCK_SAMPLES)
        blocks = (audio[n : n + _BLOCK_SAMPLES].astype(np.float32) for n in starts)
    else:
        raise BadRow("samples must be one channel of finite floats, at 16 kHz")
    for block in blocks:
        recording.seconds += len(block) / SAMPLE_RATE
        yield block


def _decoded(recording: _Recording, track_lang: str) -> Iterator[Pcm]:
    """Yield a file's PCM blocks. A truncated file is read as far as it goes, with a note."""
    from asrtune.corpus.media import decode  # imports PyAV, which arrays do not need

    try:
        yield from decode(recording.source, lang=track_lang, notes=recording.notes)
    except CutShort as fault:
        recording.notes.append(str(fault))


def _remainder(clip: _Clip, transcript: Hypothesis) -> _Clip | None:
    """Return the audio after the hypothesis's last timestamp, to decode again, or None.

    A piece ends in speech, so a model whose timestamps stop early has left some of it out.
    """
    end = transcript.segments[-1].end if transcript.segments else math.inf
    if not _MIN_ADVANCE_SECONDS <= end <= clip.seconds - _MIN_REST_SECONDS:
        return None
    return clip._replace(
        piece=Piece(clip.piece.start + end, clip.piece.audio[round(end * SAMPLE_RATE) :])
    )


def _keep(clip: _Clip, transcript: Hypothesis, seconds: float) -> None:
    start = clip.piece.start
    clip.recording.decoded.append((Segment(transcript.text, start, start + seconds), transcript))


def _result(recording: _Recording, times: bool) -> Transcription:
    if recording.error:
        return Transcription(recording.source, error=recording.error)
    decoded = sorted(recording.decoded, key=lambda item: item[0].start)
    segments, words = list[Segment](), list[Segment]()
    for piece, transcript in decoded if times else ():
        if transcript.words:
            words += (placed := _placed(transcript.words, piece))
            segments += cues_of_words(placed)
        else:
            parts = _placed(transcript.segments, piece) or [piece]
            segments += (cue for part in parts for cue in cues_of_segment(part))
    text = join([piece.text for piece, _ in decoded])
    about = recording.lang, recording.seconds
    looped = any(hypothesis.looped for _, hypothesis in decoded)
    return Transcription(
        recording.source, text, *about, segments, words, "", looped, recording.notes
    )


def _placed(phrases: Iterable[Segment], piece: Segment) -> list[Segment]:
    """Convert window times to recording times. A model may predict times past the audio's end."""
    phrases, length = list(phrases), piece.end - piece.start
    if phrases and phrases[-1].start >= length:
        scale = length / max(phrases[-1].end, phrases[-1].start + 1)
        phrases = [Segment(text, start * scale, end * scale) for text, start, end in phrases]
    return [Segment(text, piece.start + a, piece.start + min(b, length)) for text, a, b in phrases]
