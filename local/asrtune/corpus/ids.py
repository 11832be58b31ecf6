"""Utterance and speaker ids that pass Kaldi's rules."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise


def kaldi_ids(names: Sequence[str], speakers: Sequence[str]) -> tuple[list[str], list[str]]:
    """A unique utterance id and a speaker id for each row, as typed where the rules allow.

    A clip of an unknown speaker is its own speaker. Kaldi wants the order of utterances to be the
    order of their speakers too. Where it is not, ids get the speaker as a prefix, closed by `-`,
    which sorts below all that a speaker then holds.
    """
    ids = unique([name.replace(" ", "_") for name in names])
    owners = [speaker.replace(" ", "_") or key for speaker, key in zip(speakers, ids, strict=True)]
    order = sorted(range(len(ids)), key=ids.__getitem__)
    if all(owners[a] <= owners[b] for a, b in pairwise(order)):
        return ids, owners
    distinct = sorted(set(owners))
    safe = dict(
        zip(distinct, unique([re.sub(r"[\x00-\x2d]", "_", o) for o in distinct]), strict=True)
    )
    ids = [safe[o] if o == key else f"{safe[o]}-{key}" for o, key in zip(owners, ids, strict=True)]
    return ids, [safe[owner] for owner in owners]


def unique(names: Sequence[str]) -> list[str]:
    """Number the repeats: a, a_2, a_3."""
    taken, seen, result = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        fresh = name
        if seen[name] > 1:
            while (fresh := f"{name}_{seen[name]}") in taken:
                seen[name] += 1
            taken.add(fresh)
        result.append(fresh)
    return result
