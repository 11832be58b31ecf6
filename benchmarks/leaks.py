"""How many changed copies of clips the search by sound finds, and how many other clips it takes.

Every fifth clip of a prepared set is changed, and then looked for among all of them. Other pairs of
clips with the same sentence show whether two readings are taken for one.
"""

import argparse
import io
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.corpus.datadir import read_datadir
from asrtune.corpus.fingerprints import SoundIndex, fingerprint, is_same_sound


def encoded(audio: Wave, rate: int, **options: Any) -> Wave:
    soundfile.write(file := io.BytesIO(), soxr.resample(audio, SAMPLE_RATE, rate), rate, **options)
    decoded = soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0]
    return np.asarray(soxr.resample(decoded, rate, SAMPLE_RATE))


CHANGES: dict[str, Callable[[Wave], Wave]] = {
    "cut": lambda audio: audio[777:-1500],
    "louder, with clipping": lambda audio: (audio * 2.5).clip(-1, 1),
    "8 kHz mu-law": lambda audio: encoded(audio, 8000, format="WAV", subtype="ULAW"),
    "MP3": lambda audio: encoded(audio, 44100, format="MP3", compression_level=0.9),
    "Opus": lambda a: encoded(a, 16000, format="OGG", subtype="OPUS", compression_level=0.95),
}


def matches(wanted: list[Wave], others: list[Wave]) -> set[tuple[int, int]]:
    peaks = np.concatenate([fingerprint(audio, n) for n, audio in enumerate(others)])
    found = SoundIndex(wanted).candidates(peaks)
    return {(n, clip) for n, clip, at in found if is_same_sound(wanted[n], others[clip], at)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a prepared set, such as data/train")
    clips = read_datadir(parser.parse_args().folder)
    audio, sentences = [u.load() for u in clips], Counter(u.text for u in clips)
    readings = sum(sentences[u.text] - 1 for u in clips[::5])
    minutes = sum(u.seconds for u in clips) / 60
    print(
        f"{len(clips[::5])} of {len(clips)} clips ({minutes:.0f} min); {readings} other readings\n"
    )
    print("| change | found | other clips taken | s |\n|---|--:|--:|--:|")
    for name, change in CHANGES.items():
        wanted, started = list(map(change, audio[::5])), time.process_time()
        pairs = matches(wanted, audio)
        right = sum(clip == 5 * n for n, clip in pairs)
        print(f"| {name} | {right} | {len(pairs) - right} | {time.process_time() - started:.1f} |")


if __name__ == "__main__":
    main()
