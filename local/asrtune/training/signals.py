"""Being asked to stop: by SIGTERM, or by the SIGUSR1 that a queue sends before its time limit."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE_SECONDS = 3600  # for a rank that is saving or loading
SIGNALS = (signal.SIGTERM, signal.SIGUSR1)


class Stopped(BaseException):
    """Not an Exception, which a library on the way up might swallow."""


class Stop:
    """A signal raises `Stopped` at once, except where there is work to save first."""

    def __init__(self) -> None:
        self.signal, self._deferred = 0, False

    @contextmanager
    def listening(self) -> Iterator[None]:
        before = [signal.signal(number, self._start_decoding) for number in SIGNALS]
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

    def _start_decoding(self, number: int, _: object) -> None:
        """A signal often comes twice, directly and passed on."""
        is_first, self.signal = not self.signal, self.signal or number
        if is_first and not self._deferred:
            raise Stopped


def ignore_signals(_: int) -> None:
    """For the processes that load audio, which must outlast the last step."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
