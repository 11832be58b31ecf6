"""`Family`: the entry point of a model family, which can be imported without torch."""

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
    """Recognises, loads and exports the checkpoints of one kind of model, such as Whisper.

    To add a family, subclass this, `TargetEncoder` (text to labels) and `AsrModel` (loss and
    decoding), list it in `registry.FAMILIES`, and give it `settings` and two presets in conf/.
    In every method, `folder` is a checkpoint, and `vocabulary` is what `fit_vocabulary` wrote.
    """

    name: str  # its presets are conf/train_NAME_METHOD.yaml
    library = "transformers"  # the library whose hub layout the checkpoints have
    settings: type[Section]  # the schema of `model_conf`
    fixed_window = True  # must equal `fixed_window` of its `TargetEncoder`
    beam_size = 1  # the default, chosen by results on validation sets
    extra: str | None = None  # the package extra that it needs; a clone installs it on first use
    engines: tuple[str, ...] = ()  # other libraries' trainers that can replace asrtune's loop
    fast_path: "FastPath | None" = None

    @abstractmethod
    def recognises(self, folder: Path) -> bool:
        """Return whether the checkpoint is of this family. Its weights may not be fetched yet."""

    @abstractmethod
    def load_target_encoder(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> TargetEncoder:
        """Load the model's `TargetEncoder`, without loading its weights."""

    @abstractmethod
    def load_model(
        self, folder: Path, model_conf: Mapping[str, Any], vocabulary: Path | None = None
    ) -> "AsrModel":
        """Load the model on the CPU, in fp32 and in evaluation mode."""

    @abstractmethod
    def stock(self) -> Stock:
        """Return a function that transcribes with `library` itself, as a model's users would."""

    def beside_adapter(self, folder: Path) -> list[Path]:
        """Return the files of a tuned model that `stock` needs in addition to its adapter."""
        small = [*folder.glob("*.json"), *folder.glob("*.txt")]
        return [file for file in small if not file.name.endswith(".index.json")]

    @abstractmethod
    def example(self, folder: Path, language: str | None, base: str) -> str:
        """Return the model card's example code, which transcribes `audio` with the model in `.`.

        If `base` is set, it is the arguments that name the base model, and `.` holds an adapter.
        """

    @abstractmethod
    def merge_adapter(self, adapter: Path, base: Path, out: Path) -> None:
        """Merge a PEFT adapter into its base model, and save the result in `out`."""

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
        """Return `model_conf` defaults for `lang` or training `texts`; `given` keys need none."""
        return {}

    def default_method(
        self, folder: Path, model_conf: Mapping[str, Any], texts: Callable[[], Texts]
    ) -> str:
        """Return the preset to train with if the user names none, such as "lora" or "full"."""
        return "lora"

    def extra_weights(self, model_conf: Mapping[str, Any]) -> list[str]:
        """Return the names of any weight files to download in addition to the main ones."""
        return []

    def decoding_keys(self, folder: Path) -> set[str]:
        """Return the decoding settings that the model supports. Any others are refused."""
        return {"beam_size"}

    def write_statistics(self, folder: Path, clips: Sequence[Utterance], out: Path) -> None:
        """Write feature statistics to `out`. Stage 2 calls this for train and for validation."""
        return

    def load_engine(self, name: str) -> "Engine":
        """Return the training function for `name`, which is one of `engines`."""
        raise NotImplementedError

    def check_engine_conf(self, conf: Mapping[str, Any]) -> None:
        """Raise a `UserError` for a setting that the other library's trainer cannot take."""
        return

    def fit_vocabulary(
        self, folder: Path, model_conf: Mapping[str, Any], clips: Sequence[Utterance], out: Path
    ) -> None:
        """Write a vocabulary for the training clips to `out`, unless it is fixed (stage 2)."""
        return
