"""Exporting Whisper to CTranslate2, for faster-whisper and for `asrtune transcribe` on a CPU."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from asrtune.corpus.audio import Wave
from asrtune.corpus.check_clips import long_recordings
from asrtune.corpus.datadir import Utterance
from asrtune.corpus.pauses import Context
from asrtune.decoding.batching import decode_clips
from asrtune.export.base import Judge, Tuned, WhisperFormat, python_usage
from asrtune.models.metadata import ModelMetadata
from asrtune.models.source import ModelSource, read_json
from asrtune.models.whisper.ct2_conversion import CTranslate2
from asrtune.models.window import Padding
from asrtune.progress import format_duration
from asrtune.scoring.bootstrap import shows_no_loss
from asrtune.scoring.error_rate import score

_AS_IN_VALIDATION = {
    "beam_size": 1, "best_of": 1, "without_timestamps": True,
    "log_prob_threshold": None, "no_speech_threshold": None,
}  # fmt: skip


class FasterWhisper(WhisperFormat):
    name = CTranslate2.format
    cost = 2

    def library(self, tuned: Tuned) -> str:
        return "faster-whisper"

    def write(self, tuned: Tuned, out: Path) -> None:
        CTranslate2().convert(tuned.folder, out)
        tuned.metadata.write(out, converted_from=ModelSource.resolve(str(tuned.folder)).revision)

    def transcribe(
        self, tuned: Tuned, folder: Path, clips: Iterable[Wave], code: str | None
    ) -> Iterable[str]:
        return _transcribe(folder, clips, language=code)

    def usage(self, tuned: Tuned, code: str | None) -> str:
        example = f"""import json, pathlib
from faster_whisper import WhisperModel
banned = json.loads(pathlib.Path("config.json").read_text())["suppress_ids"]
segments, _ = WhisperModel(".").transcribe("speech.wav", language={code!r}, suppress_tokens=banned)
print("".join(segment.text for segment in segments))"""
        return (
            f"""{python_usage('faster-whisper "av<19"', example)}\n\n"""
            "Without `suppress_tokens`, faster-whisper never writes a quote, a colon or a bracket."
        )

    def recognises(self, folder: Path) -> bool:
        return CTranslate2().is_converted(folder)

    def decode(
        self, folder: Path, clips: Iterable[Wave], lang: str, beam_size: int
    ) -> Iterable[str]:
        from asrtune.decoding.loading import load

        pipeline = load(folder, lang, beam_size=beam_size, window="full", precision="fp32")
        return (found.text for found in pipeline.transcribe(clips, times=False))

    def calibrate(self, folder: Path, clips: Sequence[Utterance], judge: Judge) -> list[str]:
        metadata = ModelMetadata.read(folder)
        padding: Padding = "short" if metadata.short_window_seconds else "full"
        runtime = CTranslate2().load(folder, metadata.model_conf, 1, "int8")
        trained, quantised = judge({u.id: t.text for u, t in decode_clips(runtime, clips, padding)})
        precision = "int8" if shows_no_loss(trained, quantised) else "fp32"
        metadata.write(folder, precision=precision)
        metric = trained.metric
        code = runtime.target_encoder.language_code(clips[0].lang)
        return [
            *_long_recording(folder, [u for u in clips if u.lang == clips[0].lang], code, judge),
            f"asrtune transcribe will use {padding} windows and {precision}: in int8, {len(clips)} "
            f"validation clips have {metric.upper()} {quantised.total.rate(metric):.1f}, "
            f"against {trained.total.rate(metric):.1f} as trained.",
        ]


def _transcribe(folder: Path, clips: Iterable[Wave], **options: Any) -> Iterator[str]:
    from ctranslate2 import set_random_seed
    from faster_whisper import WhisperModel

    set_random_seed(0)  # faster-whisper samples to escape a repetition loop
    model = WhisperModel(str(folder), device="cpu", compute_type="float32")
    banned = read_json(folder / "config.json")["suppress_ids"]
    for clip in clips:
        segments, _ = model.transcribe(clip, suppress_tokens=banned, **_AS_IN_VALIDATION | options)
        yield "".join(segment.text for segment in segments)


def _long_recording(
    folder: Path, clips: Sequence[Utterance], code: str | None, judge: Judge
) -> Iterator[str]:
    """Report whether the model still predicts the timestamps that stock runtimes need past 30 s.

    Stage 5 cannot tell, since asrtune itself cuts a long recording at its pauses.
    """
    for made in islice(long_recordings([(clip, Context()) for clip in clips]), 1):
        (text,) = _transcribe(folder, [made.audio], language=code, without_timestamps=False)
        texts = [cue[0] for cue in made.cues]
        apart = judge({u.id: "" for u in clips if u.text in texts})[0]
        whole = score({"": " ".join(texts)}, {"": text}, clips[0].lang).total.rate(apart.metric)
        yield (
            f"Joined into one recording of {format_duration(made.cues[-1][2])}, validation clips "
            f"have {apart.metric.upper()} {whole:.1f} there, "
            f"against {apart.error_rate:.1f} one by one."
        )
