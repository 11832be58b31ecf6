"""torch.compile, for the parts of a layer that take all frames laid end to end.

Only their number of rows varies, so a few graphs serve every layer and every batch.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps

import torch

_backends: list[str] = []  # not for each thread, since a GPU's backward pass has its own


@contextmanager
def fused(backend: str = "inductor") -> Iterator[None]:
    _backends.append(backend)
    try:
        yield
    finally:
        _backends.pop()


def fusible[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    @cache
    def compiled(backend: str) -> Callable[Arguments, Result]:
        return torch.compile(function, backend=backend, dynamic=True)

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return (compiled(_backends[-1]) if _backends else function)(*args, **kwargs)

    return call
