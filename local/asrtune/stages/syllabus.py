"""The phases, worked out once and written down in a form that costs each rank little memory."""

from pathlib import Path
from typing import NamedTuple

from asrtune.config import TrainConfig
from asrtune.files import read_record, remove, write_record
from asrtune.stages.experiment import Experiment
from asrtune.stages.phases import Curriculum, Size
from asrtune.training.examples import Examples
from asrtune.training.schedule import Schedule


class Course(NamedTuple):
    """One phase."""

    name: str
    config: TrainConfig
    examples: Examples
    schedule: Schedule


def write(experiment: Experiment) -> None:
    curriculum, folder = Curriculum(experiment), _folder(experiment)
    remove(folder)
    for number, phase in enumerate(curriculum.phases):
        Examples.write(folder / f"{number}.arrow", curriculum.examples(phase))
    write_record(folder / "sizes.json", {"sizes": [phase.size for phase in curriculum.phases]})


def read(experiment: Experiment) -> list[Course]:
    folder = _folder(experiment)
    sizes = map(Size._make, read_record(folder / "sizes.json")["sizes"])
    phases = zip(experiment.train.in_phases().items(), sizes, strict=True)
    return [
        Course(
            name, config, Examples.open(folder / f"{n}.arrow"), Schedule.for_corpus(config, *size)
        )
        for n, ((name, config), size) in enumerate(phases)
    ]


def discard(experiment: Experiment) -> None:
    remove(_folder(experiment))


def _folder(experiment: Experiment) -> Path:
    return experiment.folder / ".syllabus"
