"""Other tools' ways to transcribe files with a tuned Whisper. Each writes OUT/NAME.txt."""

import argparse
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from asrtune.jobs.resources import thread_count

_BATCH, _RATE = 8, 16_000


def _model(args: argparse.Namespace, workers: int = 1) -> Any:
    from faster_whisper import WhisperModel

    return WhisperModel(
        str(args.model / "export/ctranslate2"),
        "cpu",
        compute_type=args.precision.replace("fp", "float"),
        cpu_threads=thread_count() // workers,
        num_workers=workers,
    )


def _text(found: tuple[Iterable[Any], Any]) -> str:
    return "".join(segment.text for segment in found[0])


def faster_whisper(args: argparse.Namespace) -> Iterator[str]:
    """As its README has it."""
    model = _model(args)
    for file in args.files:
        yield _text(model.transcribe(str(file), args.lang, beam_size=args.beam_size))


def faster_whisper_batched(args: argparse.Namespace) -> Iterator[str]:
    """Its batches hold pieces of one recording, so clips are laid end to end, on a thread each."""
    from faster_whisper import BatchedInferencePipeline, decode_audio

    options = {"language": args.lang, "beam_size": args.beam_size, "batch_size": _BATCH}
    if len(args.files) == 1:
        batched = BatchedInferencePipeline(_model(args))
        yield _text(batched.transcribe(str(args.files[0]), **options))
        return
    model = _model(args, thread_count())

    def batch(files: list[Path]) -> list[str]:
        clips = [decode_audio(str(file)) for file in files]
        ends = np.cumsum(list(map(len, clips))) / _RATE
        spans = [{"start": a, "end": b} for a, b in zip([0, *ends], ends, strict=False)]
        batched, texts = BatchedInferencePipeline(model), [""] * len(clips)
        for part in batched.transcribe(np.concatenate(clips), clip_timestamps=spans, **options)[0]:
            texts[min(np.searchsorted(ends, part.start + 0.01), len(clips) - 1)] += part.text
        return texts

    with ThreadPoolExecutor(thread_count()) as pool:
        batches = (args.files[n : n + _BATCH] for n in range(0, len(args.files), _BATCH))
        for texts in pool.map(batch, batches):
            yield from texts


def faster_whisper_batched_in_parallel(args: argparse.Namespace) -> Iterator[str]:
    """A recording is cut into equal parts, one for each thread."""
    from faster_whisper import BatchedInferencePipeline, decode_audio

    model = _model(args, thread_count())
    options = {"language": args.lang, "beam_size": args.beam_size, "batch_size": _BATCH}
    with ThreadPoolExecutor(thread_count()) as pool:
        for file in args.files:
            parts = np.array_split(decode_audio(str(file)), thread_count())
            yield "".join(
                pool.map(
                    lambda a: _text(BatchedInferencePipeline(model).transcribe(a, **options)), parts
                )
            )


def pipeline(args: argparse.Namespace) -> Iterator[str]:
    """Batched, and with the same choice of matrix library that asrtune makes for torch."""
    import soundfile
    import transformers

    from asrtune.decoding.device import use_fastest_matmul

    use_fastest_matmul()
    model = str(args.model / "model")
    recognise = transformers.pipeline("automatic-speech-recognition", model, device="cpu")
    audio = [soundfile.read(file, dtype="float32")[0] for file in args.files]
    options = {"num_beams": args.beam_size, "language": args.lang}
    return (found["text"] for found in recognise(audio, batch_size=_BATCH, generate_kwargs=options))


def main() -> None:
    tools = (faster_whisper, faster_whisper_batched, faster_whisper_batched_in_parallel, pipeline)
    named = {tool.__name__: tool for tool in tools}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=named)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", type=Path, required=True, help="exp/TAG")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--lang", required=True)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--beam_size", type=int, default=1)
    args = parser.parse_intermixed_args()
    args.out.mkdir(exist_ok=True)
    for file, text in zip(args.files, named[args.tool](args), strict=True):
        (args.out / f"{file.stem}.txt").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
