"""`asrtune clean`: free disk space by removing the files that no experiment uses."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from asrtune.corpus.kaldi import read_entries
from asrtune.errors import UserError
from asrtune.experiment.definition import MODELS
from asrtune.experiment.lock import holding
from asrtune.files import read_record, remove, size_of
from asrtune.progress import as_table, format_size

_SETS = ("data/*", "exp/*/data/*")
_EARLIER_SETS = ("data/previous/*/*", "exp/*/previous/*/data/*")
_EARLIER = ("data/previous", "exp/*/previous", "exp/*/export/previous")
_UNFINISHED = ("dump/audio/.*.partial", "exp/*/.*.partial", "exp/*/checkpoints/**/.*.partial")


def main(arguments: Namespace) -> None:
    workdir = arguments.workdir.resolve()
    if not any((workdir / name).exists() for name in ("dump/audio/store.json", "exp/latest.json")):
        raise UserError(f"{workdir} is no working folder of asrtune. Name one with --workdir.")
    with ExitStack() as locks:
        for path in workdir.glob("exp/*/.lock"):
            locks.enter_context(holding(path.parent))
        unused = {why: paths for why, paths in _unused(workdir, arguments.previous) if paths}
        _show(workdir, unused, arguments.previous)
        if unused and (arguments.yes or _is_confirmed()):
            for path in (path for paths in unused.values() for path in paths):
                remove(path)
            print("Removed.")


def _unused(workdir: Path, previous: bool) -> Iterator[tuple[str, list[Path]]]:
    def matching(*patterns: str) -> list[Path]:
        return [path for pattern in patterns for path in sorted(workdir.glob(pattern))]

    folders = matching(*_SETS, *(() if previous else _EARLIER_SETS))
    tables = (table for folder in folders for table in folder.glob("*.scp"))
    shards = {_shard(place) for table in tables for _, place, _ in read_entries(table)}
    for path in matching("exp/*/data/prepared.json"):  # this also lists rejected clips' arks
        shards |= {Path(name).stem for name in read_record(path)["arks"]}
    audio = matching("dump/audio/*.ark", "dump/audio/*-*.npy", "dump/audio/*.peaks")
    yield "audio that is in no set", [path for path in audio if path.stem not in shards]

    records = matching("exp/*/experiment.json", "exp/*/data/prepared.json")
    named = "".join(path.read_text(encoding="utf-8") for path in records)
    made = matching("dump/corpus-*", f"{MODELS}/*")
    orphans = [path for path in made if path.name.rpartition("-")[2] not in named]
    yield "fetched corpora and unpacked models of no experiment", orphans
    yield "files that a killed run was writing", matching(*_UNFINISHED)
    if previous:
        yield "earlier outputs, with their models", matching(*_EARLIER)


def _shard(place: str) -> str:
    return place.rpartition("/")[2].partition(".ark:")[0]


def _show(workdir: Path, unused: dict[str, list[Path]], previous: bool) -> None:
    if not unused:
        print("There is nothing to reclaim.")
    for why, paths in unused.items():
        print(f"{why.capitalize()}: {format_size(sum(map(size_of, paths)))}")
        rows = [[f"  {path.relative_to(workdir)}", format_size(size_of(path))] for path in paths]
        print(*as_table(rows), sep="\n")
    kept = sum(size_of(path) for pattern in _EARLIER for path in workdir.glob(pattern))
    if kept and not previous:
        print(f"Earlier outputs take {format_size(kept)}, and stay unless you add --previous.")


def _is_confirmed() -> bool:
    if not sys.stdin.isatty():
        print("Nothing is removed. Add --yes to remove these.")
        return False
    print("Remove these? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
