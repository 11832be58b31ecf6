"""References that may be wrong, since two systems agree with each other and not with them."""

import numpy as np
from rapidfuzz.distance import Levenshtein

from asrtune.scoring.counts import Score

_LEAST_ERRORS, _LEAST_SHARE = 8, 0.25  # of a reference's characters, for each system
_MOST_DISAGREEMENT = 0.25  # between the systems: of those errors, and of twice their own text


def doubtful(first: Score, second: Score) -> list[str]:
    """Return their ids, the most doubtful first. Characters count, so that spelling does not."""
    (mine, lengths), (theirs, _) = (result.errors_and_lengths("cer") for result in (first, second))
    errors = np.minimum(mine, theirs)
    suspects = np.flatnonzero(errors >= np.maximum(_LEAST_ERRORS, _LEAST_SHARE * lengths))
    ranked = sorted(suspects.tolist(), key=lambda n: -errors[n])
    texts = ((n, first.pairs[n].hypothesis, second.pairs[n].hypothesis) for n in ranked)
    return [
        first.pairs[n].id
        for n, one, other in texts
        if Levenshtein.distance(one, other) <= _MOST_DISAGREEMENT * min(errors[n], 2 * len(one))
    ]
