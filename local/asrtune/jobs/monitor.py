"""Live progress for any backend, read from the jobs' logs."""

import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from asrtune.progress import NOTE, PROGRESS

_PROGRESS_LINE = re.compile(rf"{PROGRESS}(\d+) (\d+) (.+)")
_PLAIN_LINE_EVERY_SECONDS = 20  # where output is not a terminal
_BAR = "  {desc} {percentage:3.0f}% |{bar:30}| {n}/{total}, {remaining} left"
_PLAIN = "  {desc} {n}/{total}, {remaining} left"


class Monitor:
    def __init__(self, logs: Sequence[Path]) -> None:
        self._offsets = dict.fromkeys(logs, 0)
        self._counts: dict[str, dict[Path, tuple[int, int]]] = defaultdict(dict)
        self._bars: dict[str, _Bar] = {}

    def poll(self) -> None:
        for log in self._offsets:
            for line in self._new_lines(log):
                if line.startswith(NOTE):
                    tqdm.write("  " + line.removeprefix(NOTE))
                    sys.stdout.flush()
                elif match := _PROGRESS_LINE.fullmatch(line):
                    self._counts[match[3]][log] = int(match[1]), int(match[2])
                    self._show(match[3])

    def close(self) -> None:
        for bar in self._bars.values():
            bar.close()

    def _new_lines(self, log: Path) -> Iterator[str]:
        with open(log, "rb") as file:
            file.seek(self._offsets[log])
            for line in file:
                if line.endswith(b"\n"):
                    self._offsets[log] += len(line)
                    yield line.decode(errors="replace").rstrip()

    def _show(self, label: str) -> None:
        done, total = map(sum, zip(*self._counts[label].values(), strict=True))
        if label not in self._bars:
            self._bars[label] = _Bar(label, done, total)
        self._bars[label].show(done, total)
        if done >= total:
            self._bars.pop(label).close()


class _Bar:
    """Redrawn in place on a terminal; elsewhere a line now and then."""

    def __init__(self, label: str, done: int, total: int) -> None:
        self._label, self._initial = label, done
        self._started = self._printed = time.monotonic()
        self._bar = tqdm(
            desc=label,
            initial=done,
            total=total,
            bar_format=_BAR,
            leave=False,
            disable=None,
            smoothing=0,
        )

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
            print(line, flush=True)

    def close(self) -> None:
        self._bar.close()
