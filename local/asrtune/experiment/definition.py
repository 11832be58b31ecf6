"""`Experiment`: the user's options, the settings that they resolve to, and the file paths."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError

from asrtune.config import DecodeConfig, Section, TrainConfig
from asrtune.corpus.datadir import Utterance, content_digest, fixed_sample, read_datadir
from asrtune.corpus.source import Source
from asrtune.errors import UserError
from asrtune.files import digest, read_record, write_record
from asrtune.models.family import Family
from asrtune.models.registry import family_of
from asrtune.models.resolving import experiment_of
from asrtune.models.source import LOCAL, UNKNOWN_CONTENT, ModelSource
from asrtune.scoring.normalisers import Choice

MODELS = "dump/models"  # where a zip is unpacked, and an adapter merged
_LATEST = Path("exp/latest.json")


def moved(value: Any, old: str, new: str) -> Any:
    """Return a record with its paths inside the working folder `old` rewritten to `new`."""
    if isinstance(value, dict):
        return {key: moved(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [moved(item, old, new) for item in value]
    if isinstance(value, str) and f"{value}/".startswith(f"{old}/"):
        return new + value.removeprefix(old)
    return value


def reference_folder(experiment_folder: Path, name: str) -> Path:
    """Return the folder with a copy of a test set's references, which outlives changes to data/."""
    return experiment_folder / "score/reference" / name


def new_languages(experiment_folder: Path) -> list[str]:
    """Return the languages that stage 3 found to be new to the base model. CER scores those."""
    training = read_record(experiment_folder / "train.json")
    return list(training.get("new_languages", []))  # format 1 may not have them


def judged_by_characters(source: ModelSource) -> list[str]:
    """Return the `new_languages` of the experiment that made a model, if it is still in there."""
    folder = experiment_of(source)
    return new_languages(folder) if folder else []


class Options(Section):
    """The options of run.sh that an experiment remembers. Paths are absolute."""

    data: tuple[Source, ...] = ()
    train_data: tuple[Source, ...] = ()
    valid_data: tuple[Source, ...] = ()
    test_data: tuple[Source, ...] = ()
    encoding: str = "utf-8"
    audio_column: str | None = None
    text_column: str | None = None
    text_ctc_column: str | None = None
    tier: tuple[str, ...] = ()
    lang: str | None = None
    split_seed: NonNegativeInt = 0
    max_train_clips: PositiveInt | None = None
    max_eval_clips: PositiveInt | None = None

    model: str = "openai/whisper-small"
    method: Literal["lora", "full"] | None = None
    train_config: Path | None = None
    decode_config: Path | None = None
    set: tuple[str, ...] = ()
    normaliser: Choice = "basic"
    export: str | None = None
    export_clips: PositiveInt = 32
    tag: str | None = None
    nj: PositiveInt | None = None
    ngpu: Annotated[int, Field(ge=0, le=64)] | None = None  # on each node
    num_nodes: Annotated[int, Field(ge=1, le=1024)] = 1

    recipe: Path | None = None  # set if the recipe's local/data.sh makes the corpus
    fetched: str = ""  # names the folder in dump/ into which that script has written it
    recipe_defaults: dict[str, Any] = Field(default={})  # as its conf/recipe.yaml last had them
    cwd: Path = Path()  # where the data options were typed


class Experiment(Section):
    options: Options
    workdir: Path
    tag: str
    lang: str
    method: str
    source: ModelSource
    scorers: tuple[ModelSource, ...] = ()  # the models that give stage 2's quality scores
    candidates: tuple[ModelSource, ...] = ()  # the models that `asrtune evaluate` compares
    train: TrainConfig
    decode: DecodeConfig
    nj: int
    ngpu: int

    @classmethod
    def load(cls, path: Path) -> "Experiment":
        return cls.model_validate(read_record(path))

    @classmethod
    def named(cls, workdir: Path, tag: str) -> "Experiment | None":
        path = workdir / "exp" / tag / "experiment.json"
        if not path.exists():
            return None
        record = read_record(path)
        try:
            if record["workdir"] != str(workdir):  # a copy loses the mtimes that format 1 used
                for source in (record["source"], *record["scorers"]):
                    source.setdefault(
                        "content", UNKNOWN_CONTENT * source["revision"].startswith(LOCAL)
                    )
                record["options"]["set"] = [
                    text.replace(f"{record['workdir']}/", f"{workdir}/")
                    for text in record["options"]["set"]
                ]
            return cls.model_validate(moved(record, record["workdir"], str(workdir)))
        except (ValidationError, KeyError):
            raise UserError(f"{path} is damaged. Remove it, and give the options again.") from None

    @classmethod
    def last_prepared(cls, workdir: Path) -> "Experiment | None":
        pointer = workdir / _LATEST
        return cls.named(workdir, read_record(pointer)["tag"]) if pointer.exists() else None

    def write_for_jobs(self) -> Path:
        """Write the settings for jobs, named by digest so that no other run can change them."""
        record = self.model_dump(mode="json")
        path = self.logs / f"settings-{digest(record)}.json"
        write_record(path, record)
        return path

    def remember(self, as_last_prepared: bool) -> None:
        write_record(self.folder / "experiment.json", self.model_dump(mode="json"))
        if as_last_prepared:
            write_record(self.workdir / _LATEST, {"tag": self.tag})

    @property
    def ranks(self) -> int:
        return self.options.num_nodes * max(self.ngpu, 1)

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def dump(self) -> Path:
        return self.workdir / "dump"

    @property
    def folder(self) -> Path:
        return self.workdir / "exp" / self.tag

    @property
    def logs(self) -> Path:
        return self.folder / "log"

    @property
    def model_id(self) -> list[str | None]:
        """The revision and `model_conf`, which determine the base model's output."""
        return [self.source.revision, *map(str, sorted(self.portable_train.model_conf.items()))]

    @property
    def portable_train(self) -> TrainConfig:
        """The training settings, with a placeholder for the path of the working folder."""
        values = moved(self.train.model_dump(mode="json"), str(self.workdir), "WORKDIR")
        return TrainConfig.model_validate(values)

    @property
    def family(self) -> Family:
        return family_of(self.source)

    @property
    def vocabulary(self) -> Path:
        """The folder where stage 2 writes the training vocabulary, if the family can change it."""
        return self.folder / "stats/vocabulary"

    @property
    def quality_table(self) -> Path | None:
        return self.folder / "stats/quality.tsv" if self.scorers else None

    def with_model(
        self, source: ModelSource, model_conf: dict[str, Any], decode: DecodeConfig
    ) -> "Experiment":
        """Return this experiment with another model in the place of its base, to decode with."""
        train = self.train.model_copy(update={"model_conf": model_conf})
        return self.model_copy(update={"source": source, "train": train, "decode": decode})

    def fetch_weights(self) -> None:
        self.source.fetch_weights(self.family.extra_weights(self.train.model_conf))

    def data_digests(self, splits: Iterable[str]) -> dict[str, str]:
        return {split: content_digest(self.data / split) for split in splits}

    def utterances(self, split: str) -> list[Utterance]:
        if not (found := read_datadir(self.data / split)):
            raise UserError(f"{self.data / split / 'text'} lists no utterances.")
        return found

    def validation_sample(self) -> list[Utterance]:
        """Return the clips on which checkpoints are chosen and exports are checked."""
        return fixed_sample(self.utterances("valid"), self.train.valid_utterances)


VALID_TEXT = "valid.txt"  # the trained model's normalised hypotheses for the validation clips
