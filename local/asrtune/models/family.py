"""The part of a model family's interface that needs no weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrtune.config import Section
from asrtune.corpus.datadir import Utterance
from asrtune.models.runtime import Stock
from asrtune.models.targets import TargetEncoder

if TYPE_CHECKING:
    from asrtune.models.base import AsrModel
    from asrtune.models.engine import Engine
    from asrtune.models.runtime import FastPath

Texts = Sequence[tuple[str, str]]  # transcripts, each with its language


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
    def load_target_encoder(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> TargetEncoder: ...

    @abstractmethod
    def load_model(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> "AsrModel":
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
