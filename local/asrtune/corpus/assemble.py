"""Assign a corpus's rows to the train, valid and test sets, and build their tables for data/."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrtune.corpus.audio import SAMPLE_RATE
from asrtune.corpus.caps import Caps
from asrtune.corpus.datadir import Lines
from asrtune.corpus.kaldi import kaldi_ids, unique
from asrtune.corpus.leaks import find_leaks
from asrtune.corpus.rows import (
    Clip,
    Corpus,
    Recording,
    Rejection,
    in_order,
    is_test,
    write_rejections,
)
from asrtune.corpus.split import UNKNOWN, Digests, Mask, Names, Numbers, hold_out
from asrtune.corpus.store import Located
from asrtune.errors import UserError
from asrtune.scoring.normalise import sentence_key
from asrtune.text import clean

_MAX_UNUSABLE_SHARE = 0.2
_EXAMPLES = 5
_MUTE = "audio is digital silence, under a transcript"
_TRAINED = "a test clip that this experiment has been trained on"
_VALIDATED = "held out for validation before"
_PASSAGES = 40  # stretches per recording, for when it must be on both sides of a split


class History(NamedTuple):
    """How the audio of each row was used by earlier runs. Each array has one item per row."""

    own: Names  # its set (train, valid or test) in this experiment's earlier split
    sides: Names  # the same as `own`, falling back to another experiment's split
    trained: Mask  # whether this experiment's model was trained on it
    base_trained: Mask  # whether the base model was trained on it


CopyFinder = Callable[[Digests, Digests], Iterable[tuple[int, int]]]


class Assembly:
    """Assigns each row of a corpus to a set, or records the reason for dropping it."""

    def __init__(self, corpus: Corpus, audio: Located) -> None:
        self._rows, self._audio, self.rejections = corpus.rows, audio, list(corpus.rejections)
        self._splits = np.array([row.split or "train" for row in self._rows], dtype=object)
        self._digests = audio.entries["digest"].astype(np.int64)
        self._seconds: list[float] = (audio.entries["samples"] / SAMPLE_RATE).tolist()

    def drop_unusable(self, failures: Mapping[int, str], listing: Path) -> None:
        """Drop rows that lack audio (`failures`) or text. If too many, write `listing` and stop."""
        # A test clip with no transcript is kept: any word decoded from it counts as an insertion.
        silent = (n for n, row in enumerate(self._rows) if not row.text and not is_test(row.split))
        is_stored = self._audio.ark >= 0
        mute = np.flatnonzero(is_stored & (self._audio.entries["peak"] == 0)).tolist()
        failures = {**failures, **{n: _MUTE for n in mute if self._rows[n].text}}
        named = {n: f"{why}: id {self._rows[n].name}" for n, why in failures.items()}
        self._drop(dict.fromkeys(silent, "no transcript") | named)
        stop_if_many_unusable(self.rejections, int((self._splits != "").sum()), listing)
        for name in sorted({row.split for row in self._rows} - {"", *self._splits}):
            raise UserError(f"No row of the {name} set is usable:\n{_examples(self.rejections)}")

    def complete(
        self, given: Iterable[str], history: History, caps: Caps, find_copies: CopyFinder
    ) -> Names:
        """Hold out the sets that the corpus lacks and that are not `given`. Drop leaks, apply caps.

        Return each row's set for later runs to reuse, or "" for a row that was given as held out.
        """
        trained = self._digests[history.trained & (self._splits == "train")]
        known = np.flatnonzero(self._is_tested() & np.isin(self._digests, trained))
        self._drop(dict.fromkeys(known.tolist(), _TRAINED))
        self._drop_leaks()
        if "train" not in self._splits:
            raise UserError(
                "Nothing is left to train on: all audio is in a validation or test set."
            )
        is_free = self._splits == "train"
        self._hold_out(set(map(_kind, given)), history, caps.seed)
        self._drop_leaks()
        self._drop_copies(find_copies, history.trained)
        self._require_sets(history)
        sides = np.where(is_free, self._splits, "")
        self._drop(caps.excess(self._rows, self._splits.tolist()))
        return sides

    def sets(self) -> dict[str, tuple[int, float]]:
        """Return the number of clips and the total seconds of each set."""
        members = {name: self._splits == name for name in in_order(set(self._splits) - {""})}
        seconds = np.array(self._seconds)
        return {name: (int(mask.sum()), seconds[mask].sum()) for name, mask in members.items()}

    def lines(self, split: str, more: Callable[[int], Mapping[str, str]]) -> Iterator[Lines]:
        """Yield the id and table values of each clip in `split`. `more(row_index)` adds tables."""
        ids, speakers = self._ids
        for n in sorted(np.flatnonzero(self._splits == split).tolist(), key=ids.__getitem__):
            row, seconds = self._rows[n], self._seconds[n]
            _, _, _, digest, peak, near_peak = self._audio.entries[n].item()
            values = {
                "text": row.text,
                "wav.scp": self._audio.place(n),
                "utt2spk": speakers[n],
                "utt2dur": str(seconds),
                "utt2lang": row.lang,
                "utt2digest": f"{digest:016x}",
                "utt2level": f"{20 * math.log10(max(peak, 1e-5)):.1f} {near_peak:.4f}",
            }
            optional = {"text.ctc": row.text_ctc, "text.prev": row.text_prev}
            optional |= {"utt2numbers": row.numbers, **more(n)}
            if _is_part(row.clip):
                name, start = self._recording_names[row.clip.recording.whole], row.clip.start
                optional["utt2source"] = f"{name} {start:.3f} {start + seconds:.3f}"
                if (channel := row.clip.recording.channel) >= 0:
                    optional["utt2source"] += f" {channel}"
            yield ids[n], values | {table: value for table, value in optional.items() if value}

    def _hold_out(self, given: set[str], history: History, seed: int) -> None:
        has = {(row.source, _kind(row.split)) for row in self._rows}
        parts, earlier = defaultdict(list), history.sides
        for n in np.flatnonzero(self._splits == "train").tolist():
            parts[self._rows[n].source, self._rows[n].lang].append(n)
        if np.isin(earlier[self._splits == "train"], ["valid", "test"]).all():
            earlier = np.full(len(earlier), "", object)  # the corpus is made of held-out clips
        for name in ("test", "valid"):
            lacking = [np.array(v) for k, v in sorted(parts.items()) if (k[0], name) not in has]
            if lacking and name not in given:
                hold_out(
                    name,
                    self._splits,
                    lacking,
                    earlier,
                    self._traits,
                    seed,
                    history.base_trained,
                )
            elif lacking:
                pool = np.concatenate(lacking)
                held = pool[(history.own[pool] == name) & (self._splits[pool] == "train")]
                self._splits[held] = "test_earlier"
                self._drop(dict.fromkeys(held.tolist(), _VALIDATED) if name == "valid" else {})

    def _drop_copies(self, find_copies: CopyFinder, trained: Mask) -> None:
        """Drop clips that copy held-out audio, or the test clip if its copy was trained on."""
        digests, splits, tested = self._audio.entries["digest"], self._splits, self._is_tested()
        train, valid = splits == "train", splits == "valid"
        pairs, rows = (
            sorted(find_copies(digests[tested | valid], digests[train | valid])),
            defaultdict(list),
        )
        for n in np.flatnonzero(np.isin(digests, np.array(pairs, np.uint64))).tolist():
            rows[int(digests[n])].append(n)
        reasons = {}
        for held, other in (pair for a, b in pairs for pair in product(rows[a], rows[b])):
            is_leak = (tested[held] or valid[held]) and (
                train[other] or (tested[held] and valid[other])
            )
            if is_leak and not trained[other]:
                reasons[other] = (
                    f"has sound of a clip of the {splits[held]} set: {self._rows[held].name}"
                )
            elif is_leak and tested[held]:
                reasons[held] = f"{_TRAINED}: as {self._rows[other].name}"
        self._drop(reasons)

    def _require_sets(self, history: History) -> None:
        for name in sorted(
            {row.split for row in self._rows if is_test(row.split)} - {*self._splits}
        ):
            raise UserError(
                f"This experiment has been trained on every clip of the {name} set. Give other "
                "clips, or another --tag, which trains anew without them."
            )
        if lost := {"train", "valid", "test"} - set(map(_kind, set(self._splits))):
            which = (
                "clips that the base model was not trained on"
                if history.base_trained.any()
                else "usable clips"
            )
            raise UserError(
                f"The {which} are too few, or too alike, to make a {min(lost)} set. "
                "Add more, or give --valid_data and --test_data."
            )

    def _is_tested(self) -> Mask:
        return np.isin(self._splits, list(filter(is_test, set(self._splits))))

    def _drop(self, reasons: Mapping[int, str]) -> None:
        rows = self._rows
        self.rejections += (Rejection(rows[n].file, rows[n].line, reasons[n]) for n in reasons)
        self._splits[list(reasons)] = ""

    def _drop_leaks(self) -> None:
        self._drop(find_leaks(self._rows, self._splits, self._digests, self._seconds))

    @cached_property
    def _ids(self) -> tuple[list[str], list[str]]:
        """Return utterance and speaker ids. Dropped rows count, so fixing one renames no other."""
        return kaldi_ids([row.name for row in self._rows], [row.speaker for row in self._rows])

    @cached_property
    def _recording_names(self) -> dict[Recording, str]:
        cut = sorted({row.clip.recording.whole for row in self._rows if _is_part(row.clip)})
        stems = [Path(r.path).stem if r.kind == "file" else r.kind for r in cut]
        return dict(
            zip(
                cut,
                unique(["_".join(clean(stem).split()) or "recording" for stem in stems]),
                strict=True,
            )
        )

    @cached_property
    def _traits(self) -> dict[str, Numbers]:
        rows = self._rows
        recordings = _hashes(row.clip.recording.whole for row in rows)
        starts = np.array([row.clip.start for row in rows])
        _, owner = np.unique(recordings, return_inverse=True)
        lengths = np.zeros(len(rows))
        np.maximum.at(lengths, owner, starts + self._seconds)
        stretch = (_PASSAGES * starts / lengths[owner].clip(min=1e-3)).astype(np.int64)
        return {
            "audio": self._digests,
            "recording": recordings,
            "passage": 1 + owner * (_PASSAGES + 1) + stretch,
            "speaker": _hashes(row.speaker for row in rows),
            "sentence": _hashes(sentence_key(row.text, row.lang) for row in rows),
        }


def stop_if_many_unusable(rejections: list[Rejection], usable: int, listing: Path) -> None:
    """Stop if too many rows are rejected, which points to a fault that would spoil the run."""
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


def _is_part(clip: Clip) -> bool:
    return clip.is_segment or clip.recording.channel >= 0


def _kind(split: str) -> str:
    return "test" if is_test(split) else split


def _hashes(values: Iterable[Hashable]) -> Numbers:
    """Hash each value. The hashes vary between runs, but are only compared for equality."""
    return np.fromiter((hash(value) if value else UNKNOWN for value in values), np.int64)
