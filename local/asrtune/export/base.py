"""What every form of export has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from asrtune.config import TrainConfig
from asrtune.corpus.audio import Wave
from asrtune.corpus.datadir import Utterance
from asrtune.models.family import Family
from asrtune.models.metadata import ModelMetadata
from asrtune.models.registry import family_of
from asrtune.models.source import ModelSource, read_json
from asrtune.models.targets import TargetEncoder
from asrtune.models.whisper.family import Whisper
from asrtune.scoring.bootstrap import MIN_UTTERANCES, TOLERANCE_POINTS, paired_gain
from asrtune.scoring.error_rate import Score

if TYPE_CHECKING:
    from torch import Tensor


Judge = Callable[[dict[str, str]], tuple[Score, Score]]  # the trained model's score, and the texts'
_GROSS_POINTS = 50  # a loss that even a few utterances show


@dataclass(frozen=True)
class Tuned:
    """The model to export."""

    folder: Path
    base: ModelSource
    config: TrainConfig
    weights: Callable[[], dict[str, "Tensor"]]  # those that training changed, before any merging

    @cached_property
    def family(self) -> Family:
        return family_of(self.base)

    @cached_property
    def metadata(self) -> ModelMetadata:
        return ModelMetadata.read(self.folder)

    @cached_property
    def target_encoder(self) -> TargetEncoder:
        return self.family.load_target_encoder(self.folder, self.metadata.model_conf)


class Format(ABC):
    """`code` is always the model's own for the language."""

    name: str
    by_default = True
    beam_size = 1  # with which `decode` is called by default
    cost = 1  # of its check, beside those of the others

    def obstacle(self, base: ModelSource, method: str) -> str:
        """Why a model cannot have this form."""
        return ""

    def lacks(self) -> str:
        """What this machine would need to check it."""
        return ""

    @abstractmethod
    def library(self, tuned: Tuned) -> str:
        """That its users run it in."""

    @abstractmethod
    def write(self, tuned: Tuned, out: Path) -> None: ...

    @abstractmethod
    def transcribe(
        self, tuned: Tuned, folder: Path, clips: Iterable[Wave], code: str | None
    ) -> Iterable[str]:
        """Each clip in turn, in the real runtime. It decodes greedily, as validation did."""

    @abstractmethod
    def usage(self, tuned: Tuned, code: str | None) -> str:
        """Markdown, for the model card."""

    def recognises(self, folder: Path) -> bool:
        """Whether the folder is such an export, and one that only `decode` can run."""
        return False

    def decode(
        self, folder: Path, clips: Iterable[Wave], lang: str, beam_size: int
    ) -> Iterable[str]:
        """Each clip in turn, of any length, with an export that `recognises` has taken."""
        raise NotImplementedError

    def calibrate(self, folder: Path, clips: Sequence[Utterance], judge: Judge) -> list[str]:
        """Settle on validation clips how asrtune itself will run the export. Returns remarks."""
        return []


class WhisperFormat(Format):
    beam_size = Whisper.beam_size

    def obstacle(self, base: ModelSource, method: str) -> str:
        if family_of(base).name != "whisper":
            return "is for Whisper models"
        config = read_json(base.folder / "config.json")
        sizes = config.get("max_source_positions", 1500), config.get("max_target_positions", 448)
        return "" if sizes == (1500, 448) else "needs Whisper's usual window and length of text"


def python_usage(packages: str, code: str) -> str:
    steps = f"Run `pip install {packages}`, and then this in the model's folder:"
    return f"{steps}\n\n```python\n{code}\n```"


def family_usage(tuned: Tuned, code: str | None, base: str = "") -> str:
    """The family's example, after lines that read its audio with no need of FFmpeg."""
    packages = f"torch {tuned.family.library}{' peft' * bool(base)} soundfile soxr"
    reading = """import soundfile, soxr
samples, rate = soundfile.read("speech.wav", dtype="float32", always_2d=True)
audio = soxr.resample(samples.mean(axis=1), rate, 16000)"""
    return python_usage(packages, f"{reading}\n\n{tuned.family.example(tuned.folder, code, base)}")


class Verdict(NamedTuple):
    # inconclusive: it runs, but the sample or the model is too poor to tell more
    state: Literal["passed", "inconclusive", "failed", "unchecked"]
    utterances: int = 0
    metric: str = "wer"
    trained: float = 0
    exported: float = 0
    least_loss: float = 0  # the 95% interval, in points
    most_loss: float = 0

    @classmethod
    def of(cls, trained: Score, exported: Score) -> "Verdict":
        metric, count = trained.metric, len(trained.pairs)
        before, gain = trained.total.rate(metric), paired_gain(trained, exported, metric)
        is_enough = count >= MIN_UTTERANCES
        verdict = cls(
            "passed" if is_enough else "inconclusive",
            count,
            metric,
            round(before, 4),
            round(exported.total.rate(metric), 4),
            0 - gain.high,
            0 - gain.low,
        )
        if before >= 100:
            return verdict._replace(state="inconclusive")
        if verdict.least_loss > (TOLERANCE_POINTS if is_enough else _GROSS_POINTS):
            return verdict._replace(state="failed")
        return verdict

    def in_words(self) -> str:
        if self.state == "unchecked":
            return "NOT CHECKED"
        return (
            f"{self.metric.upper()} {self.exported:.1f}, against {self.trained:.1f} as trained, "
            f"on {self.utterances} validation clips (95% interval of the difference: "
            f"{self.least_loss:+.1f} to {self.most_loss:+.1f})"
        )
