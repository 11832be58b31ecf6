"""Decode Whisper with CTranslate2, on windows of any whole number of seconds."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ctranslate2
import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor

from asrtune.corpus.audio import SAMPLE_RATE, Wave
from asrtune.errors import UserError
from asrtune.jobs.resources import thread_count
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.runtime import Precision
from asrtune.models.seq2seq.repetition import BANNED_NGRAM, MAX_TOKENS_PER_SECOND, without_loops
from asrtune.models.whisper.targets import WhisperTargetEncoder

_COMPUTE_TYPES = {"fp32": "float32", "int8": "int8"}
_BUCKET_SECONDS = 180  # the total length of the windows that are decoded together
_PENALTY = {"repetition_penalty": 1.2, "no_repeat_ngram_size": BANNED_NGRAM}


class CTranslate2Runtime:
    """A `Runtime`. Its workers share one copy of the weights, and each takes a bucket at a time."""

    def __init__(
        self, folder: Path, lang_token: str | None, beam_size: int, precision: Precision
    ) -> None:
        threads = thread_count()
        self._workers = min(threads, 2)
        try:
            self._model = ctranslate2.models.Whisper(
                str(folder),
                compute_type=_COMPUTE_TYPES[precision],
                inter_threads=self._workers,
                intra_threads=threads // self._workers,
            )
        except RuntimeError as error:
            raise UserError(f"{folder} is damaged ({error}). Remove it, and run again.") from None
        self.target_encoder = WhisperTargetEncoder(folder, lang_token)
        self.batch_seconds = 4.0 * _BUCKET_SECONDS * self._workers
        self._extractor = FeatureExtractor(self._model.n_mels)
        self._beam_size = beam_size

    def transcribe(
        self, windows: Sequence[Wave], lang: str, timed: bool = False
    ) -> list[Hypothesis]:
        buckets = self._buckets(windows)
        decode = partial(self._decode, prefix=self.target_encoder.prefix(lang, timed), timed=timed)
        pool = ThreadPoolExecutor(self._workers)
        try:
            results = list(pool.map(decode, ([windows[n] for n in bucket] for bucket in buckets)))
        finally:
            pool.shutdown(cancel_futures=True)
        found: dict[int, Hypothesis] = {}
        for bucket, transcripts in zip(buckets, results, strict=True):
            found.update(zip(bucket, transcripts, strict=True))
        return [found[n] for n in range(len(windows))]

    def transcribe_timed(self, windows: Sequence[Wave], lang: str) -> list[Hypothesis]:
        return self.transcribe(windows, lang, timed=True)

    def detect(self, window: Wave) -> str:
        features = ctranslate2.StorageView.from_array(self._features([window]))
        token: str = self._model.detect_language(features)[0][0][0]
        return token.strip("<|>")

    def _buckets(self, windows: Sequence[Wave]) -> list[list[int]]:
        """Group windows of equal length, since the encoder has no mask. The longest go first."""
        by_length = defaultdict(list)
        for n, window in enumerate(windows):
            by_length[len(window)].append(n)
        most = min(_BUCKET_SECONDS * SAMPLE_RATE, sum(map(len, windows)) / self._workers)
        buckets = []
        for length, members in sorted(by_length.items(), reverse=True):
            count = min(int(np.ceil(length * len(members) / most)), len(members))
            buckets += [part.tolist() for part in np.array_split(members, count)]
        return buckets

    def _features(self, windows: Sequence[Wave]) -> Wave:
        # CTranslate2 mistakes encoder output for features if it has as many frames as there
        # are mel bins. A whole number of seconds never has 80 or 128.
        assert all(len(window) % SAMPLE_RATE == 0 for window in windows)
        return np.ascontiguousarray([self._extractor(w, padding=0) for w in windows], np.float32)

    def _decode(self, windows: list[Wave], prefix: list[int], timed: bool) -> list[Hypothesis]:
        features, seconds = self._features(windows), len(windows[0]) / SAMPLE_RATE
        limit = min(
            self.target_encoder.max_positions - len(prefix), round(seconds * MAX_TOKENS_PER_SECOND)
        )

        def search(chosen: Sequence[int], is_penalised: bool) -> list[list[int]]:
            results = self._model.generate(
                ctranslate2.StorageView.from_array(features[list(chosen)]),
                [prefix] * len(chosen),
                beam_size=self._beam_size,
                max_length=2 * limit,  # CTranslate2 generates at most half of this
                **(_PENALTY if is_penalised else {}),
            )
            return [result.sequences_ids[0] for result in results]

        unpadded = [len(np.trim_zeros(window, "b")) / SAMPLE_RATE + 1 for window in windows]
        found, looped = without_loops(
            search, [limit] * len(windows), unpadded, self.target_encoder.text
        )
        return [
            self.target_encoder.transcript(tokens, timed, len(tokens) >= limit, n in looped)
            for n, tokens in enumerate(found)
        ]
