"""A base class for objects that are sent to worker processes."""

from functools import partial
from typing import Any, Self


class Rebuilt:
    """An object that is pickled as its constructor's arguments, and rebuilt from them.

    Use it for an object that holds caches, which cannot be pickled, or large tables read from
    files, which would make each worker's start wait for the one before.
    """

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        made._arguments = args, kwargs
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        args, kwargs = self._arguments
        return partial(type(self), **kwargs), args
