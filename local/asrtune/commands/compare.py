"""`asrtune compare`: compare two experiments' tuned models, or two files of hypotheses."""

import gc
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from asrtune.commands.score import check_out_folder, normaliser_for, reference_file, write_page
from asrtune.corpus.kaldi import read_values
from asrtune.corpus.references import read_prepared
from asrtune.errors import UserError
from asrtune.experiment.definition import new_languages, reference_folder
from asrtune.files import read_record
from asrtune.scoring.evaluation import References, evaluate
from asrtune.scoring.summary import Systems, summary


class _Match(NamedTuple):
    """One test set, with its references and both systems' hypotheses."""

    name: str
    references: References
    systems: dict[str, dict[str, str]]
    seen: set[str]  # ids whose sentences either system was trained on


def main(arguments: Namespace) -> None:
    gc.disable()  # scoring makes millions of small objects and no cycles
    check_out_folder(arguments.out)
    first, second = arguments.first, arguments.second
    if arguments.ref:
        matches, choice, new = [_files(arguments)], "basic", None
    else:
        sides = _Experiment(first), _Experiment(second)
        matches = list(_common_sets(*sides))
        choice = sides[0].normaliser if sides[0].normaliser == sides[1].normaliser else "basic"
        new = {*sides[0].new_languages, *sides[1].new_languages}
    if not matches:
        raise UserError(
            f"{first} and {second} have no test clip in common. "
            "Give both experiments the same --test_data."
        )
    sets, systems = {}, Systems({"first": str(first), "second": str(second)}, str(second))
    normaliser = normaliser_for(arguments.normaliser or choice, *(m.references for m in matches))
    for name, references, texts, seen in matches:
        folders = {side: arguments.out / side / name for side in texts} if arguments.out else {}
        sets[name] = evaluate(references, texts, normaliser, seen, folders, new)
    if arguments.out:
        write_page(arguments.out, sets, systems, normaliser)
    if arguments.json:
        print(json.dumps({**systems.labels, "normaliser": normaliser.name, "sets": sets}))
    else:
        print("\n\n".join(summary(name, scores, systems) for name, scores in sets.items()))


def _files(arguments: Namespace) -> _Match:
    if not arguments.lang:
        raise UserError("Name the language of --ref, as in --lang sv.")
    file = reference_file(arguments.ref, arguments)
    paths = {"first": arguments.first, "second": arguments.second}
    texts = {side: file.hypotheses(path) for side, path in paths.items()}
    return _Match("test", file.references, texts, set())


class _Experiment:
    def __init__(self, name: Path) -> None:
        """Read the decoded test sets of an experiment. `name` is its folder or its tag."""
        if name.is_file():
            raise UserError(f"{name} is a file. To compare files, add --ref and --lang.")
        self._folder = name if name.is_dir() else "exp" / name
        if not (self._folder / "results.json").exists():
            raise UserError(f"{self._folder} has no results.json. Run its stage 5 first.")
        results = read_record(self._folder / "results.json")
        self.normaliser, self.new_languages = results["normaliser"], new_languages(self._folder)
        self.sets = {name: self._read(name) for name in results["sets"]}

    def _read(self, name: str) -> "_Decoded":
        folder = reference_folder(self._folder, name)
        references, digests = read_prepared(folder), read_values(folder / "utt2digest")
        return _Decoded(
            references=references,
            clips={key: (digests[key], text) for key, text in references.texts.items()},
            hypotheses=read_values(self._folder / "decode/tuned" / name / "text"),
            seen=set(read_values(folder / "seen")),
        )


class _Decoded(NamedTuple):
    references: References
    clips: dict[str, tuple[str, str]]  # each id's audio digest and transcript
    hypotheses: dict[str, str]
    seen: set[str]


def _common_sets(first: _Experiment, second: _Experiment) -> Iterator[_Match]:
    """Yield the test clips of both, matched by audio and text as ids and set names may differ."""
    twins = {clip: (part, key) for part in second.sets.values() for key, clip in part.clips.items()}
    for name, mine in first.sets.items():
        common = {key: twins[clip] for key, clip in mine.clips.items() if clip in twins}
        if not common:
            continue
        theirs = {
            key: part.hypotheses[k] for key, (part, k) in common.items() if k in part.hypotheses
        }
        seen = mine.seen | {key for key, (part, k) in common.items() if k in part.seen}
        systems = {"first": mine.hypotheses, "second": theirs}
        yield _Match(name, mine.references.only(common), systems, seen)
    own = {clip for part in first.sets.values() for clip in part.clips.values()}
    if apart := len(own ^ twins.keys()):
        print(
            f"warning: {apart} test clips are in only one of them, and are left out.",
            file=sys.stderr,
        )
