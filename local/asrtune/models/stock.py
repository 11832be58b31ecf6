"""A model in a runtime that is not asrtune's, called as its users would call it.

A `Stock` function checks an export. It decodes greedily, as the trained model's validation did.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol


class Stock(Protocol):
    def __call__(
        self, folder: str, clips: Iterable[Any], language: str | None, base: str | None = None
    ) -> Iterator[str]:
        """`language` is the model's own code. With a `base`, `folder` has an adapter for it."""
