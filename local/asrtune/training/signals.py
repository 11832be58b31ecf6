"""Handles requests to stop: SIGTERM, and the SIGUSR1 that a queue sends before its time limit."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE_SECONDS = 3600  # how long to wait for a rank that is saving or loading
SIGNALS = (signal.SIGTERM, signal.SIGUSR1)


class Stopped(BaseException):
    """Raised on a stop signal. It is no `Exception`, which a library might catch and swallow."""


class Stop:
    """Turns a signal into `Stopped`: at once, or later within `deferred`, to save work first."""

    def __init__(self) -> None:
        self.signal, self._deferred = 0, False

    @contextmanager
    def listening(self) -> Iterator[None]:
        before = [signal.signal(number, self._on_signal) for number in SIGNALS]
        try:
            yield
        finally:
            for number, handler in zip(SIGNALS, before, strict=True):
                signal.signal(number, signal.SIG_IGN if self.signal else handler)

    @contextmanager
    def deferred(self, deferred: bool = True) -> Iterator[None]:
        before, self._deferred = self._deferred, deferred
        try:
            if self.signal and not deferred:
                raise Stopped
            yield
        finally:
            self._deferred = before

    def _on_signal(self, number: int, _: object) -> None:
        """Act on the first signal only. One often arrives twice: directly, and forwarded."""
        is_first, self.signal = not self.signal, self.signal or number
        if is_first and not self._deferred:
            raise Stopped


def ignore_signals(_: int) -> None:
    """Ignore stop signals in a DataLoader worker, which must live until the last step is done."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
