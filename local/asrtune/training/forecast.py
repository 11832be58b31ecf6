"""Estimates and prints how long a run will take, from the speed of its first steps."""

from asrtune.progress import format_duration, note
from asrtune.training.loader import StepDataset
from asrtune.training.schedule import Schedule

_TIMED_STEPS = 3  # after the first, which also pays for warming up
_SAMPLED_STEPS = 30  # steps whose length is extrapolated to the rest
_DECODING_COST = 0.4  # the cost of decoding a window, relative to training on it
_LONG_RUN_SECONDS = 3600


class Forecast:
    def __init__(
        self, steps: StepDataset, schedule: Schedule, to_decode: float, on_cpu: bool
    ) -> None:
        """`to_decode` is the seconds of windows that validation and stage 4 will decode."""
        self._steps, self._schedule = steps, schedule
        self._to_decode, self._on_cpu = to_decode, on_cpu
        self._timings: dict[int, float] = {}

    def record(self, step: int, seconds: float) -> None:
        if len(self._timings) > _TIMED_STEPS:
            return
        self._timings[step] = seconds
        if len(self._timings) > _TIMED_STEPS:
            timed = list(self._timings)[1:]
            pace = sum(self._timings[n] for n in timed) / self._steps.seconds_in(timed)
            left = range(step + 1, self._schedule.steps)
            sample = left[:_SAMPLED_STEPS]
            to_train = self._steps.seconds_in(sample) * len(left) / max(len(sample), 1)
            announce(pace * to_train, pace * self._to_decode * _DECODING_COST, self._on_cpu)


def announce(training_seconds: float, decoding_seconds: float, on_cpu: bool) -> None:
    note(
        f"Expected time: about {format_duration(training_seconds)} of training, "
        f"and {format_duration(decoding_seconds)} of validation and decoding."
    )
    if on_cpu and training_seconds + decoding_seconds > _LONG_RUN_SECONDS:
        note(
            "That is long because this is a CPU. Each smaller --model is several times faster "
            "(docs/models.md names them), and --set epochs=1 makes a quick first try."
        )
