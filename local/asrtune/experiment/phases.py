"""Plans the clips and the length of each training phase. Stage 2 reports it; stage 3 runs it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from asrtune.config import TrainConfig
from asrtune.corpus.kaldi import read_optional, read_values
from asrtune.corpus.pauses import in_context
from asrtune.errors import UserError
from asrtune.experiment.definition import Experiment
from asrtune.files import read_record, remove, write_record
from asrtune.language import is_code, is_same
from asrtune.progress import count_kinds
from asrtune.quality.filters import Columns
from asrtune.training.examples import Example, Examples, epoch_size
from asrtune.training.schedule import Schedule


class Size(NamedTuple):
    seconds: float  # of an epoch
    clips: int
    min_steps: int


class Phase(NamedTuple):
    name: str  # empty in a run without phases
    config: TrainConfig
    weights: dict[int, float]  # the sampling weight of each clip that it trains on, by number
    filtered: dict[str, str]  # the reason for leaving out each other clip, by id
    size: Size

    @property
    def schedule(self) -> Schedule:
        return Schedule.for_corpus(self.config, *self.size)


class PhasePlanner:
    def __init__(self, experiment: Experiment) -> None:
        self._config, self._data = experiment.train, experiment.data / "train"
        self._stats = experiment.folder / "stats"
        left_out = read_values(self._stats / "left_out")
        self.clips = [u for u in experiment.utterances("train") if u.id not in left_out]
        self.columns = Columns(self.clips, self._data, experiment.quality_table)

    @cached_property
    def phases(self) -> list[Phase]:
        return [self._phase(name, config) for name, config in self._config.in_phases().items()]

    def examples(self, phase: Phase) -> Iterator[Example]:
        room, quality = read_values(self._stats / "train/budget"), self._config.quality
        edges = self.columns.sure_edges(quality.edge_cer if quality else None)
        numbers = {self.clips[n].id: n for n in phase.weights}
        for u, context in in_context(self._data, [self.clips[n] for n in phase.weights]):
            n = numbers[u.id]
            yield Example(u, int(room[u.id].split()[0]), context, edges[n], phase.weights[n])

    def _phase(self, name: str, config: TrainConfig) -> Phase:
        weights = dict(enumerate(self._weights(config.weights)))
        reasons = self.columns.failing(config.filter)
        reasons |= {n: "weight 0" for n, weight in weights.items() if not weight}
        if not (kept := {n: weight for n, weight in weights.items() if n not in reasons}):
            causes = ", ".join(f"{why} ({n})" for why, n in count_kinds(reasons.values()).items())
            where = f" in the phase {name}" if name else ""
            raise UserError(f"No clip is left to train on{where}: {causes}. Loosen the filter.")
        seconds = sum(self.clips[n].seconds * weight for n, weight in kept.items())
        # `min_steps` holds for the first phase only: later ones adjust a model that is trained.
        is_first = name == next(iter(self._config.phases), "")
        min_steps = read_record(self._stats / "stats.json")["min_steps"] if is_first else 0
        size = Size(seconds, epoch_size([*kept.values()]), min_steps)
        filtered = {self.clips[n].id: why for n, why in reasons.items()}
        return Phase(name, config, kept, filtered, size)

    def _weights(self, given: Mapping[str, float]) -> list[float]:
        """Return each clip's sampling weight: that of its language, times that of its corpus."""
        corpora = read_optional(self._data / "utt2corpus") if given else {}
        kinds = [(u.lang, corpora.get(u.id, "")) for u in self.clips]
        weights = dict.fromkeys(kinds, 1.0)
        for name, weight in given.items():
            named = [k for k in weights if k[1] == name or (is_code(name) and is_same(name, k[0]))]
            if not named:
                known = ", ".join(sorted({word for kind in weights for word in kind if word}))
                raise UserError(
                    f"weights: {name} is no language or corpus here. There are: {known}."
                )
            weights |= {kind: weights[kind] * weight for kind in named}
        return [weights[kind] for kind in kinds]


class TrainPhase(NamedTuple):
    """A phase as the trainer needs it, read back from the files of `write_phases`."""

    name: str
    config: TrainConfig
    examples: Examples
    schedule: Schedule


def write_phases(experiment: Experiment) -> None:
    phase_planner, folder = PhasePlanner(experiment), _phases_folder(experiment)
    remove(folder)
    for number, phase in enumerate(phase_planner.phases):
        Examples.write(folder / f"{number}.arrow", phase_planner.examples(phase))
    write_record(folder / "sizes.json", {"sizes": [phase.size for phase in phase_planner.phases]})


def read_phases(experiment: Experiment) -> list[TrainPhase]:
    folder = _phases_folder(experiment)
    sizes = map(Size._make, read_record(folder / "sizes.json")["sizes"])
    phases = zip(experiment.train.in_phases().items(), sizes, strict=True)
    return [
        TrainPhase(
            name, config, Examples.open(folder / f"{n}.arrow"), Schedule.for_corpus(config, *size)
        )
        for n, ((name, config), size) in enumerate(phases)
    ]


def discard_phases(experiment: Experiment) -> None:
    remove(_phases_folder(experiment))


def _phases_folder(experiment: Experiment) -> Path:
    return experiment.folder / ".syllabus"
