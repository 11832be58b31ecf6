"""Each export of a Whisper experiment on all of its test set, beside stock transformers.

Every runtime is called twice: as the model card shows, and greedily with no timestamps and no
second attempts, which leaves only the export itself to make a difference. It needs whisper-cli.
"""

import argparse
import subprocess
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import soundfile
from faster_whisper import WhisperModel

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.corpus.datadir import read_datadir
from asrtune.export import ggml
from asrtune.jobs.resources import thread_count
from asrtune.models.source import read_json
from asrtune.models.whisper import stock
from asrtune.scoring.error_rate import score

Runtime = Callable[[Path, list[Wave], str], Iterable[str]]


def faster_whisper(folder: Path, clips: list[Wave], lang: str, **options: Any) -> Iterator[str]:
    model = WhisperModel(str(folder), "cpu", compute_type="float32")
    banned = read_json(folder / "config.json")["suppress_ids"]
    for clip in clips:
        found = model.transcribe(clip, lang, suppress_tokens=banned, **options)
        yield "".join(segment.text for segment in found[0])


def whisper_cpp_greedy(folder: Path, clips: list[Wave], lang: str) -> list[str]:
    with TemporaryDirectory() as scratch:
        files = [f"{scratch}/{number}.wav" for number in range(len(clips))]
        for file, clip in zip(files, clips, strict=True):
            soundfile.write(file, clip, SAMPLE_RATE)
        options = ["-t", str(thread_count()), "-bs", "1", "-bo", "1", "-nf", "-nt"]
        subprocess.run(
            [*ggml.call(folder, lang), *options, *files], check=True, capture_output=True
        )
        return [Path(f"{file}.txt").read_text("utf-8", errors="replace") for file in files]


RUNTIMES: dict[tuple[str, str], Runtime] = {
    ("hub", "transformers, greedy"): lambda f, clips, lang: stock.transcribe(str(f), clips, lang),
    ("ctranslate2", "faster-whisper, greedy"): partial(
        faster_whisper, beam_size=1, temperature=0, without_timestamps=True
    ),
    ("ctranslate2", "faster-whisper"): faster_whisper,
    ("ggml", "whisper.cpp, greedy"): whisper_cpp_greedy,
    ("ggml", "whisper.cpp"): ggml.transcribe,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", type=Path, help="exp/TAG, after --export all")
    parser.add_argument("--lang", required=True)
    args = parser.parse_args()
    for experiment in args.experiments:
        clips = read_datadir(experiment.resolve().parents[1] / "data/test")
        clips = [u for u in clips if u.seconds <= 30]
        said, audio = {u.id: u.text for u in clips}, [u.load() for u in clips]
        for (name, runtime), transcribe in RUNTIMES.items():
            found = transcribe(experiment / "export" / name, audio, args.lang)
            wer = score(said, dict(zip(said, found, strict=True)), args.lang).total.rate("wer")
            print(f"{experiment.name}, {runtime}: WER {wer:.1f} on {len(clips)} clips", flush=True)


if __name__ == "__main__":
    main()
