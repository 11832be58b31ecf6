"""The interface of an export format, and the verdict of the check that follows an export."""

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


Judge = Callable[[dict[str, str]], tuple[Score, Score]]  # scores the trained model and given texts
_GROSS_POINTS = 50  # an error rate increase so large that even a few utterances show it


@dataclass(frozen=True)
class Tuned:
    """The model to export."""

    folder: Path
    base: ModelSource
    config: TrainConfig
    weights: Callable[[], dict[str, "Tensor"]]  # loads those that training changed, unmerged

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
    """An export format. In its methods, `code` is the model's own code for the language."""

    name: str
    by_default = True
    beam_size = 1  # the default beam size for `decode`
    cost = 1  # the cost of its check, relative to those of the other formats

    def why_unfit(self, base: ModelSource, method: str) -> str:
        """Return why a model cannot be exported in this format, or "" if it can."""
        return ""

    def lacks(self) -> str:
        """Return what must be installed before the export can be checked, or ""."""
        return ""

    @abstractmethod
    def library(self, tuned: Tuned) -> str:
        """Return the name of the library that users run the export in."""

    @abstractmethod
    def write(self, tuned: Tuned, out: Path) -> None: ...

    @abstractmethod
    def transcribe(
        self, tuned: Tuned, folder: Path, clips: Iterable[Wave], code: str | None
    ) -> Iterable[str]:
        """Transcribe each clip in the export's target runtime, greedily, as validation did."""

    @abstractmethod
    def usage(self, tuned: Tuned, code: str | None) -> str:
        """Return Markdown for the model card that shows how to run the export."""

    def recognises(self, folder: Path) -> bool:
        """Return whether `folder` is an export in this format that only `decode` can run."""
        return False

    def decode(
        self, folder: Path, clips: Iterable[Wave], lang: str, beam_size: int
    ) -> Iterable[str]:
        """Transcribe clips of any length, in order, with an export that `recognises` accepts."""
        raise NotImplementedError

    def calibrate(self, folder: Path, clips: Sequence[Utterance], judge: Judge) -> list[str]:
        """Choose on validation clips how asrtune itself runs the export, and return remarks."""
        return []


class WhisperFormat(Format):
    beam_size = Whisper.beam_size

    def why_unfit(self, base: ModelSource, method: str) -> str:
        if family_of(base).name != "whisper":
            return "is for Whisper models"
        config = read_json(base.folder / "config.json")
        sizes = config.get("max_source_positions", 1500), config.get("max_target_positions", 448)
        return "" if sizes == (1500, 448) else "needs Whisper's usual window and length of text"


def python_usage(packages: str, code: str) -> str:
    steps = f"Run `pip install {packages}`, and then this in the model's folder:"
    return f"{steps}\n\n```python\n{code}\n```"


def family_usage(tuned: Tuned, code: str | None, base: str = "") -> str:
    """Return the family's usage example, preceded by code that reads audio without FFmpeg."""
    packages = f"torch {tuned.family.library}{' peft' * bool(base)} soundfile soxr"
    reading = """import soundfile, soxr
samples, rate = soundfile.read("speech.wav", dtype="float32", always_2d=True)
audio = soxr.resample(samples.mean(axis=1), rate, 16000)"""
    return python_usage(packages, f"{reading}\n\n{tuned.family.example(tuned.folder, code, base)}")


class Verdict(NamedTuple):
    """The result of comparing an export's error rate with that of the trained model."""

    # inconclusive: it runs, but the sample or the model is too poor to tell more
    state: Literal["passed", "inconclusive", "failed", "unchecked"]
    utterances: int = 0
    metric: str = "wer"
    trained: float = 0
    exported: float = 0
    least_loss: float = 0  # the 95% interval of the rise in error rate, in points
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

    def describe(self) -> str:
        if self.state == "unchecked":
            return "NOT CHECKED"
        return (
            f"{self.metric.upper()} {self.exported:.1f}, against {self.trained:.1f} as trained, "
            f"on {self.utterances} validation clips (95% interval of the difference: "
            f"{self.least_loss:+.1f} to {self.most_loss:+.1f})"
        )
