"""The part of a model family's interface that needs no weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from asrtune.config import Section
from asrtune.corpus.datadir import Utterance
from asrtune.models.stock import Stock
from asrtune.models.window import Fit, window_seconds
from asrtune.pickling import Rebuilt

if TYPE_CHECKING:
    from asrtune.models.engine import Engine
    from asrtune.models.recogniser import Recogniser
    from asrtune.models.runtime import FastPath

Texts = Sequence[tuple[str, str]]  # transcripts, each with its language


class Measure(NamedTuple):
    tokens: int
    needed: int  # of the `room` that a model has for a clip
    fault: str | None = None  # why the text cannot be learnt, whatever its audio


class Labeller(Rebuilt, ABC):
    """Knows what a model can be taught in one window."""

    window_seconds: float  # the longest that it is trained on
    fixed_window = True  # whether stock runtimes pad every clip to that length
    room_unit = "places in a window"  # what `room` counts
    hears_cut_off = True  # whether a timed window may end in speech that it leaves unwritten
    min_steps = 60  # fewer teach little, however small the corpus

    def language_code(self, lang: str) -> str | None:
        """What the model is told of the language, if it is told anything."""
        return None

    def lacks(self, lang: str) -> bool:
        """Whether the model's own list of languages shows that this one is new to it."""
        return False

    @abstractmethod
    def measure(self, text: str, lang: str, text_ctc: str = "") -> Measure:
        """The most that `text` takes, wherever it stands in a window."""

    @abstractmethod
    def room(self, seconds: float) -> int:
        """For labels, in a window of this length: a decoder's positions, or CTC's frames."""

    @abstractmethod
    def notes(self, langs: list[str]) -> list[str]:
        """What the user should know of how this model will be taught these languages."""

    def obstacle(self, seconds: float, needed: int) -> str | None:
        """Why a clip cannot be trained on whole. Neither audio nor text is ever cut to fit."""
        if seconds > self.window_seconds:
            return f"longer than the model's window of {self.window_seconds:g} s"
        if needed > (room := self.room(seconds)):
            return f"more tokens than {self.room_unit}: it needs {needed} and has {room}"
        return None

    def window(self, speech_seconds: float, fit: Fit) -> float:
        """The length at which the model hears a clip."""
        return window_seconds(speech_seconds, fit, self.window_seconds)


class Family(ABC):
    """`folder` is always a checkpoint's, and `vocabulary` one that `fit_vocabulary` wrote."""

    name: str  # its presets are conf/train_NAME_METHOD.yaml
    library = "transformers"  # whose hub layout it has
    settings: type[Section]  # what `model_conf` may hold
    fixed_window = True  # as its labellers' is
    beam_size = 1  # by default, as validation sets have shown it to pay
    extra: str | None = None  # of the package, which a clone installs when it is first needed
    engines: tuple[str, ...] = ()  # trainers of other libraries that can stand in for the loop
    fast_path: "FastPath | None" = None

    @abstractmethod
    def recognises(self, folder: Path) -> bool: ...

    @abstractmethod
    def load_labeller(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> Labeller: ...

    @abstractmethod
    def load_recogniser(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> "Recogniser":
        """On the CPU, in fp32 and in evaluation mode."""

    @abstractmethod
    def stock(self) -> Stock:
        """How users call a model in `library`."""

    def beside_adapter(self, folder: Path) -> list[Path]:
        """The files of a tuned model that `stock` needs with its adapter."""
        small = [*folder.glob("*.json"), *folder.glob("*.txt")]
        return [file for file in small if not file.name.endswith(".index.json")]

    @abstractmethod
    def example(self, folder: Path, language: str | None, base: str) -> str:
        """Return the code for a card, which prints the text of `audio` with the model in `.`.

        With a `base`, which is the arguments that name that model, `.` has an adapter for it.
        """

    @abstractmethod
    def merge_adapter(self, adapter: Path, base: Path, out: Path) -> None:
        """Write into `out` the model that a PEFT adapter makes of its base."""

    def suggestions(self, lang: str, on_gpu: bool) -> list[str]:
        """Return the models on the hub that are worth a try for this language and machine."""
        return []

    def default_conf(
        self,
        folder: Path,
        lang: str,
        given: Collection[str] = (),
        texts: Callable[[], Texts] | None = None,
    ) -> dict[str, Any]:
        """Values of `model_conf` that follow from the language, or from the `texts` to train on.

        `given` has the keys that the user has set, which need none.
        """
        return {}

    def default_method(
        self, folder: Path, model_conf: Mapping[str, Any], texts: Callable[[], Texts]
    ) -> str:
        return "lora"

    def extra_weights(self, model_conf: Mapping[str, Any]) -> list[str]:
        """Files to fetch beside the main ones."""
        return []

    def decoding_keys(self, folder: Path) -> set[str]:
        """The settings of the search that the model heeds. Others are refused."""
        return {"beam_size"}

    def write_statistics(self, folder: Path, clips: Sequence[Utterance], out: Path) -> None:
        """Stage 2 calls this for the training and the validation clips, each with a folder."""
        return

    def load_engine(self, name: str) -> "Engine":
        """One of `engines`."""
        raise NotImplementedError

    def check_engine_conf(self, conf: Mapping[str, Any]) -> None:
        """Raise a `UserError` for a setting that the other library's trainer cannot take."""
        return

    def fit_vocabulary(
        self, folder: Path, model_conf: Mapping[str, Any], clips: Sequence[Utterance], out: Path
    ) -> None:
        """Stage 2 calls this with the training clips. A family with a fixed one writes nothing."""
        return
