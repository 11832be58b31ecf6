"""From rows and their stored audio to the splits of data/."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from asrtune.corpus.datadir import Utterance, kaldi_ids
from asrtune.corpus.rows import Clip, Corpus, Rejection, Row, write_rejections
from asrtune.corpus.split import Traits, hold_out
from asrtune.corpus.store import Stored
from asrtune.errors import UserError
from asrtune.scoring.normalise import normalise

_MAX_UNUSABLE_SHARE = 0.2
_EXAMPLES = 5


@dataclass(frozen=True)
class Prepared:
    splits: dict[str, list[Utterance]]
    rejections: list[Rejection]
    overlaps: list[str]  # in words: what held-out sets share with training


def assemble(
    corpus: Corpus, audio: Mapping[Clip, Stored | str], lang: str, listing: Path
) -> Prepared:
    """`listing` is where the bad rows are written if there are too many to go on."""
    rejections, usable = list(corpus.rejections), []
    for row in corpus.rows:
        stored = audio[row.clip]
        if isinstance(stored, str):
            rejections.append(Rejection(row.file, row.line, stored))
        elif not row.text and not _is_test(row.split):  # in a test set it counts its insertions
            rejections.append(Rejection(row.file, row.line, "no transcript"))
        else:
            usable.append((row, stored))
    stop_if_many_unusable(rejections, len(usable), listing)
    left = {row.split for row, _ in usable}
    if lost := next(
        (row.split for row in corpus.rows if row.split and row.split not in left), None
    ):
        raise UserError(f"No row of the {lost} set is usable:\n{_examples(rejections)}")

    usable, leaks = _without_leaks(usable)
    traits = [
        Traits(stored.digest, row.clip.recording, row.speaker, normalise(row.text, lang))
        for row, stored in usable
    ]
    names = _complete_splits([row.split or "train" for row, _ in usable], traits)
    ids = kaldi_ids([row.name for row, _ in usable], [row.speaker for row, _ in usable])
    splits, shared = defaultdict(list), defaultdict(list)
    for name, (key, speaker), (row, at), trait in zip(names, ids, usable, traits, strict=True):
        place = f"{at.ark}:{at.offset}"
        splits[name].append(Utterance(key, row.text, place, speaker, at.seconds, lang, at.digest))
        shared[name].append(trait)
    return Prepared(dict(splits), sorted(rejections + leaks), _overlaps(shared))


def stop_if_many_unusable(rejections: list[Rejection], usable: int, listing: Path) -> None:
    """A few bad rows are ordinary. Many point to a fault that would spoil the experiment."""
    total = len(rejections) + usable
    if not usable or len(rejections) > max(1, _MAX_UNUSABLE_SHARE * total):
        write_rejections(listing, rejections)
        raise UserError(
            f"{len(rejections)} of {total} rows cannot be used, which is over "
            f"{_MAX_UNUSABLE_SHARE:.0%}. Mend or remove them:\n{_examples(rejections)}\n"
            f"All are listed in {listing}"
        )


def _examples(rejections: list[Rejection]) -> str:
    return "\n".join(f"  {r.file}, line {r.line}: {r.reason}" for r in rejections[:_EXAMPLES])


def _is_test(split: str | None) -> bool:
    return split not in (None, "train", "valid")


def _without_leaks(
    usable: list[tuple[Row, Stored]],
) -> tuple[list[tuple[Row, Stored]], list[Rejection]]:
    """Test audio is dropped from validation and training, and validation audio from training."""

    def rank(row: Row) -> int:
        return 2 if _is_test(row.split) else int(row.split == "valid")

    owners = {stored.digest: row for row, stored in sorted(usable, key=lambda pair: rank(pair[0]))}
    kept, leaks = [], []
    for row, stored in usable:
        owner = owners[stored.digest]
        if rank(row) < rank(owner):
            reason = f"same audio as {owner.name} in the {owner.split} set"
            leaks.append(Rejection(row.file, row.line, reason))
        else:
            kept.append((row, stored))
    return kept, leaks


def _complete_splits(given: list[str], traits: list[Traits]) -> list[str]:
    """Take from the training clips whichever of the held-out sets the user has not given."""
    pool = [n for n, name in enumerate(given) if name == "train"]
    if not pool:
        raise UserError("Nothing is left to train on: every clip is in a validation or test set.")
    missing = [] if any(map(_is_test, given)) else ["test"]
    missing += [] if "valid" in given else ["valid"]
    chosen = dict(zip(pool, hold_out([traits[n] for n in pool], missing), strict=True))
    return [chosen.get(n, name) for n, name in enumerate(given)]


def _overlaps(splits: Mapping[str, list[Traits]]) -> list[str]:
    lines = []
    for trait in ("recording", "speaker", "sentence"):
        seen = {getattr(clip, trait) for clip in splits["train"]} - {None}
        for name in filter(_is_test, sorted(splits)):
            if count := sum(getattr(clip, trait) in seen for clip in splits[name]):
                total = len(splits[name])
                lines.append(f"{count} of {total} {name} clips share their {trait} with training")
    return lines
