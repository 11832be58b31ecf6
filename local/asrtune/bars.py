"""A progress bar that is redrawn in place on a terminal, and elsewhere prints periodic lines."""

import time
from typing import TextIO

from tqdm import tqdm

_PLAIN_LINE_EVERY_SECONDS = 20
_BAR = "  {desc} {percentage:3.0f}% |{bar:30}| {n}/{total}, {remaining} left"
_PLAIN = "  {desc} {n}/{total}, {remaining} left"


class Bar:
    def __init__(self, label: str, done: int, total: int, plain: TextIO | None = None) -> None:
        """Start a bar. Without a terminal, lines go to `plain`, by default standard output."""
        self._label, self._initial, self._plain = label, done, plain
        self._done, self._total = float(done), total
        self._started = self._printed = time.monotonic()
        self._bar = tqdm(
            desc=label,
            initial=done,
            total=max(total, 1),
            bar_format=_BAR,
            leave=False,
            disable=None,
            smoothing=0,
        )

    def advance(self, amount: float) -> None:
        """Add `amount` to the work done, and raise the total if it proves too small."""
        self._done += amount
        self.show(round(self._done), max(self._total, round(self._done), 1))

    def show(self, done: int, total: int) -> None:
        now = time.monotonic()
        if not self._bar.disable:
            self._bar.n, self._bar.total = done, total
            self._bar.refresh()
        elif now - self._printed >= _PLAIN_LINE_EVERY_SECONDS and done < total:
            self._printed = now
            line = tqdm.format_meter(
                done, total, now - self._started,
                prefix=self._label, bar_format=_PLAIN, initial=self._initial,
            )  # fmt: skip
            print(line, file=self._plain, flush=True)

    def close(self) -> None:
        self._bar.close()
