"""Every setting of training and decoding, with its default."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

OWN_ENGINE = "asrtune"

Share = Annotated[float, Field(ge=0, le=1)]
Beta = Annotated[float, Field(ge=0, lt=1)]
Speed = Annotated[float, Field(ge=0.5, le=2)]
Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Weights = dict[str, Annotated[float, Field(ge=0, le=100)]]  # by language or corpus
Shape = Literal["linear", "cosine", "constant", "inverse_sqrt"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )


class LoraConfig(Section):
    rank: PositiveInt = 16
    alpha: PositiveFloat = 32
    dropout: Share = 0
    targets: Annotated[list[str], Field(min_length=1)] | None = None


class WindowConfig(Section):
    mode: Literal["mixed", "padded"] = "mixed"
    packed_share: Share = 0.35
    recorded_packed_share: Share = 0.7
    abridged_share: Share = 0.5
    part_filled_share: Share = 1 / 3
    non_speech_share: Share = 0.08
    timestamp_share: Share = 0.5
    prompt_share: Share = 0.5
    bpe_dropout: Share = 0


class AugmentConfig(Section):
    speeds: list[Speed] = Field(default=[0.9, 1.0, 1.1], min_length=1)
    time_masks_per_second: NonNegativeFloat = 0.5
    time_mask_seconds: NonNegativeFloat = 0.1
    band_masks: NonNegativeInt = 1
    band_mask_share: Share = 0.1
    time_warp_seconds: NonNegativeFloat = 0
    noise: Path | None = None
    noise_share: Share = 0.5
    snr_db: tuple[float, float] = (13, 15)
    rooms: Path | None = None
    room_share: Share = 0.5
    peak: Annotated[float, Field(gt=0, le=1)] | None = None


class QualityConfig(Section):
    models: Names = []  # an empty list means the base model
    edge_cer: NonNegativeFloat = 0.2


class Filter(Section):
    """Lower and upper bounds that select training clips, each keyed by the name of a column."""

    min: dict[str, float] = {}
    max: dict[str, float] = {}


class PhaseConfig(Section):
    """The overrides of one training phase. None inherits the value of the `TrainConfig`."""

    filter: Filter | None = None
    weights: Weights | None = None
    epochs: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    lr: PositiveFloat | None = None
    schedule: Shape | None = None
    warmup_share: Share | None = None


class TrainConfig(Section):
    """The training settings. A value of None is chosen from the corpus, model or device."""

    epochs: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    batch_seconds: PositiveFloat | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    quality: QualityConfig | None = None
    filter: Filter = Filter()
    weights: Weights = {}
    phases: dict[Annotated[str, Field(pattern=r"^\w[\w-]*$")], PhaseConfig] = {}

    engine: str = OWN_ENGINE
    engine_conf: dict[str, Any] = {}  # checked by that engine

    lr: PositiveFloat | None = None
    head_lr: PositiveFloat = 1e-3
    schedule: Shape = "linear"
    warmup_share: Share = 0.1
    betas: tuple[Beta, Beta] = (0.9, 0.98)
    epsilon: PositiveFloat = 1e-6
    weight_decay: NonNegativeFloat = 0.01
    max_grad_norm: PositiveFloat = 1.0

    lora: LoraConfig | None = None
    freeze_layers: NonNegativeInt = 0
    freeze: list[str] = []
    windows: WindowConfig = WindowConfig()
    augment: AugmentConfig | None = None
    model_conf: dict[str, Any] = {}  # checked by the model's family

    validate_every_steps: PositiveInt | None = None
    valid_utterances: Annotated[int, Field(gt=0, le=2048)] = 2048
    patience: NonNegativeInt = 5
    keep_best: PositiveInt = 3
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"

    micro_batch_seconds: PositiveFloat | None = None
    activation_checkpointing: bool | None = None
    shard_optimizer: bool = False
    cuda_graphs: bool = False
    compile: bool = False
    workers: NonNegativeInt | None = None
    checkpoint_minutes: NonNegativeFloat = 15

    def in_phases(self) -> dict[str, "TrainConfig"]:
        """Return each phase's full settings, in order. With no phases, there is one, unnamed."""
        return {
            name: self.model_copy(
                update={key: value for key, value in phase if value is not None}
                | {"seed": self.seed + number}
            )
            for number, (name, phase) in enumerate((self.phases or {"": PhaseConfig()}).items())
        }


# These change how a run uses the machine but not its result, so it may resume with other values.
MACHINE_KEYS = {
    "micro_batch_seconds", "activation_checkpointing", "shard_optimizer", "cuda_graphs", "compile",
    "workers", "checkpoint_minutes",
}  # fmt: skip


class DecodeConfig(Section):
    beam_size: Annotated[int, Field(gt=0, le=32)] = 1
    ctc_weight: Beta = 0
    batch_seconds: PositiveFloat | None = None
    checks: bool = True

    @property
    def search(self) -> dict[str, Any]:
        """Return the settings that affect the text and differ from those of greedy decoding."""
        return self.model_dump(exclude={"batch_seconds", "checks"}, exclude_defaults=True)

    def greedy(self) -> "DecodeConfig":
        return DecodeConfig(batch_seconds=self.batch_seconds)
