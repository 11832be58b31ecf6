"""What every form of export has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from asrtune.config import TrainConfig
from asrtune.corpus.audio import Wave
from asrtune.corpus.datadir import Utterance
from asrtune.models.about import About
from asrtune.models.family import Family, Labeller
from asrtune.models.registry import family_of
from asrtune.models.source import ModelSource, read_json
from asrtune.models.whisper.family import Whisper
from asrtune.scoring.counts import Score

if TYPE_CHECKING:
    from torch import Tensor

Judge = Callable[[dict[str, str]], tuple[Score, Score]]  # the trained model's score, and the texts'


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
    def about(self) -> About:
        return About.read(self.folder)

    @cached_property
    def labeller(self) -> Labeller:
        return self.family.load_labeller(self.folder, self.about.model_conf)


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

    def calibrate(self, folder: Path, clips: Sequence[Utterance], judge: Judge) -> str:
        """Settle on validation clips how asrtune itself will run the export, and say how."""
        return ""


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
