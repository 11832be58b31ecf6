"""BPE dropout that follows a seed, as the tokenizers' own does not, and leaves them untouched."""

from collections.abc import Iterable, Iterator, Mapping
from random import Random


class Speller:
    def __init__(self, ids: Mapping[str, int], word_start: str) -> None:
        """`ids` are those of the pieces of text. A lower one was merged earlier."""
        self._ids, self._word_start = ids, word_start
        self._pieces = {number: piece for piece, number in ids.items()}

    def respell(self, tokens: Iterable[int], dropout: float, rng: Random) -> Iterator[int]:
        """The merge that made each token is undone by chance, and so are those of its halves."""
        for token in tokens:
            if rng.random() < dropout and (halves := self._halves(token)):
                yield from self.respell(halves, dropout, rng)
            else:
                yield token

    def _halves(self, token: int) -> tuple[int, int] | None:
        """Never with a bare space, which stock decoding forbids as the first token."""
        piece, ids = self._pieces.get(token, ""), self._ids
        cuts = ((piece[:n], piece[n:]) for n in range(1, len(piece)))
        pairs = (
            (ids[a], ids[b]) for a, b in cuts if a in ids and b in ids and a != self._word_start
        )
        return min(pairs, key=max, default=None)
