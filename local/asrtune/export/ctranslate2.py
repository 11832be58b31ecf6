"""Whisper for faster-whisper, and for `asrtune transcribe` on a CPU."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from asrtune.corpus.audio import Wave
from asrtune.corpus.datadir import Utterance
from asrtune.decoding.clips import decode_clips
from asrtune.export.format import Judge, Tuned, WhisperFormat, python_usage
from asrtune.models.about import About
from asrtune.models.source import ModelSource
from asrtune.models.whisper.converted import CTranslate2
from asrtune.models.window import Fit
from asrtune.scoring.bootstrap import shows_no_loss, telling_metric


def transcribe(folder: str, clips: Iterable[Any], language: str | None) -> Iterator[str]:
    from faster_whisper import WhisperModel

    model = WhisperModel(folder, device="cpu", compute_type="float32")
    for clip in clips:
        segments, _ = model.transcribe(clip, language=language)
        yield "".join(segment.text for segment in segments)


class FasterWhisper(WhisperFormat):
    name = CTranslate2.format
    cost = 2

    def library(self, tuned: Tuned) -> str:
        return "faster-whisper"

    def write(self, tuned: Tuned, out: Path) -> None:
        CTranslate2().convert(tuned.folder, out)
        tuned.about.write(out, converted_from=ModelSource.resolve(str(tuned.folder)).revision)

    def transcribe(
        self, tuned: Tuned, folder: Path, clips: Iterable[Wave], code: str | None
    ) -> Iterable[str]:
        from ctranslate2 import set_random_seed

        set_random_seed(0)  # it samples where it is unsure
        return transcribe(str(folder), clips, code)

    def usage(self, tuned: Tuned, code: str | None) -> str:
        return python_usage(transcribe, code)

    def calibrate(self, folder: Path, clips: Sequence[Utterance], judge: Judge) -> str:
        about = About.read(folder)
        fit: Fit = "short" if about.short_window_seconds else "full"
        runtime = CTranslate2().load(folder, about.model_conf, 1, "int8")
        trained, quantised = judge({u.id: t.text for u, t in decode_clips(runtime, clips, fit)})
        precision = "int8" if shows_no_loss(trained, quantised) else "fp32"
        about.write(folder, precision=precision)
        metric = telling_metric(trained)
        return (
            f"asrtune transcribe will use {fit} windows and {precision}: in int8, {len(clips)} "
            f"validation clips have {metric.upper()} {quantised.total.rate(metric):.1f}, "
            f"against {trained.total.rate(metric):.1f} as trained."
        )
