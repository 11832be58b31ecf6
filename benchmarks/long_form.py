"""Whisper models in two stock runtimes, with their defaults: long recordings, and no speech.

It needs `pip install faster-whisper`.
"""

import argparse
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pysubs2

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.corpus.sounds import list_sounds, read_sound
from asrtune.models.source import ModelSource
from asrtune.scoring.checks import Cue, has_words, median_boundary_error
from asrtune.scoring.error_rate import score
from subtitled_corpus import Line, held_out_music

Runtime = Callable[[Wave], list[Cue]]


def stock_pipeline(model: Path, lang: str, scratch: Path) -> Runtime:
    from transformers import pipeline

    recognise = pipeline("automatic-speech-recognition", model=str(model))

    def transcribe(audio: Wave) -> list[Cue]:
        seconds = len(audio) / SAMPLE_RATE
        found = recognise(audio, return_timestamps=seconds > 30, generate_kwargs={"language": lang})
        chunks = found.get("chunks", [{"text": found["text"], "timestamp": (0, None)}])
        return [(c["text"], c["timestamp"][0] or 0, c["timestamp"][1] or seconds) for c in chunks]

    return transcribe


def faster_whisper(model: Path, lang: str, scratch: Path) -> Runtime:
    import ctranslate2
    from faster_whisper import WhisperModel

    files = ["tokenizer.json", "preprocessor_config.json"]
    ctranslate2.converters.TransformersConverter(str(model), copy_files=files).convert(
        str(scratch), force=True
    )
    ctranslate2.set_random_seed(0)
    threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
    loaded = WhisperModel(str(scratch), device="cpu", cpu_threads=threads)
    return lambda audio: [(s.text, s.start, s.end) for s in loaded.transcribe(audio, lang)[0]]


def without_speech(music: Path, effects: Path, count: int) -> Iterator[tuple[str, Wave]]:
    """None of it comes from the generator that training uses."""
    rng = np.random.default_rng(0)
    recorded = {"music": held_out_music(music), "effects": list_sounds(effects)}
    for kind in np.resize(["silence", "noise", "music", "effects"], count).tolist():
        samples = round(rng.uniform(2, 30) * SAMPLE_RATE)
        if kind in recorded:
            sound = read_sound(recorded[kind][int(rng.integers(len(recorded[kind])))])
            audio = np.roll(sound, rng.integers(len(sound)))[:samples] * rng.uniform(0.1, 1)
        elif kind == "noise":
            smoothed = np.convolve(
                rng.normal(size=samples), np.ones(rng.choice([1, 4, 32])), "same"
            )
            audio = smoothed / smoothed.std() * 10 ** rng.uniform(-2.5, -0.7)
        else:
            audio = rng.normal(size=samples) * rng.choice([0, 1e-4, 1e-3])
        yield kind, audio.astype(np.float32)


def long_form(transcribe: Runtime, folder: Path, lang: str) -> str:
    said, written = {}, {}
    for path in sorted(folder.glob("*.srt")):
        said[path.stem] = [(c.text, c.start / 1000, c.end / 1000) for c in pysubs2.load(str(path))]
        written[path.stem] = transcribe(Line(str(path.with_suffix(".flac")), "").load())
    texts = ({key: " ".join(c[0] for c in side[key]) for key in side} for side in (said, written))
    rate = score(next(texts), next(texts), lang).total.rate("wer")
    return f"WER {rate:.1f}, median boundary error {median_boundary_error(said, written, lang)} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of recordings from subtitled_corpus.py")
    parser.add_argument("models", nargs="+", help="folders, or names on the hub")
    parser.add_argument("--lang", required=True)
    parser.add_argument("--music", type=Path, required=True)
    parser.add_argument("--effects", type=Path, required=True, help="a folder of sounds")
    parser.add_argument("--windows", type=int, default=200, help="with no speech")
    args = parser.parse_args()

    for name in args.models:
        source = ModelSource.resolve(os.path.abspath(name) if os.path.exists(name) else name)
        source.fetch_weights()
        for load in (faster_whisper, stock_pipeline):
            with TemporaryDirectory() as scratch:
                transcribe = load(source.folder, args.lang, Path(scratch))
            print(f"{name}, {load.__name__}: {long_form(transcribe, args.folder, args.lang)}")
            windows = without_speech(args.music, args.effects, args.windows)
            heard = ((kind, "".join(c[0] for c in transcribe(audio))) for kind, audio in windows)
            kinds = Counter(kind for kind, text in heard if has_words(text))
            print(f"  words in {kinds.total()} of {args.windows} windows: {dict(kinds)}")


if __name__ == "__main__":
    main()
