"""Showing the jobs' progress and notes live, for any backend, by following their logs."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from asrtune.bars import Bar
from asrtune.progress import NOTE, PROGRESS

_PROGRESS_LINE = re.compile(rf"{PROGRESS}(\d+) (\d+) (.+)")


class Monitor:
    def __init__(self, logs: Sequence[Path]) -> None:
        self._offsets = dict.fromkeys(logs, 0)
        self._counts: dict[str, dict[Path, tuple[int, int]]] = defaultdict(dict)
        self._bars: dict[str, Bar] = {}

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
            self._bars[label] = Bar(label, done, total)
        self._bars[label].show(done, total)
        if done >= total:
            self._bars.pop(label).close()
