"""Read a data set from the Hugging Face hub, given as `hf:NAME[:CONFIG[:SPLIT+SPLIT]]`.

`datasets` is used only to list each split's files, because its audio decoder breaks with any
mismatch of torch versions. The files are then read like local ones.
"""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from asrtune.corpus.readers.fields import split_named
from asrtune.corpus.readers.file import is_table, read_file
from asrtune.corpus.readers.folder import require_rows, select_splits
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.rows import Corpus, Rejection
from asrtune.errors import UserError
from asrtune.files import digest, read_record, write_record

_NOT_FETCHED = "over a cap, and so not fetched"
_HUB_FILE = re.compile(r"hf://datasets/([^@]+)@(\w+)/(.+)")


def read_hub(location: str, options: ReadOptions) -> Corpus:
    """Download and read a data set. Splits named in `location` are merged, to be split again."""
    _, name, config, joined = [*location.split(":", 3), "", ""][:4]
    files = _files_by_split(name, config)
    splits = {split: "" if joined else split_named(split) for split in files}
    chosen = (
        [s.strip() for s in joined.split("+")] if joined else select_splits(splits, options.split)
    )
    if unknown := [split for split in chosen if split not in files]:
        raise UserError(f"{location}: there is no split {unknown[0]!r}, only {', '.join(files)}.")
    corpus = Corpus()
    if not joined and (others := [split for split in files if split not in chosen]):
        corpus.notes.append(f"Not read in {location}: {', '.join(others)}.")
    for split in dict.fromkeys(chosen):
        if not any(is_table(Path(file)) for file in files[split]):
            raise UserError(
                f"{location}: {split} is neither Parquet nor audio with a metadata table. "
                "Download and unpack it, and name the folder."
            )
        needed = options.caps.needed(options.split or splits[split])
        corpus.extend(_read_split(files[split], needed, options), splits[split])
    return corpus


def _read_split(urls: list[str], needed: int | None, options: ReadOptions) -> Corpus:
    """Read a split. With a limit, fetch files in a seeded order until `needed` rows are read."""
    tables, audio = ([u for u in urls if is_table(Path(u)) == kind] for kind in (True, False))
    if needed is None:
        return _read_tables(_download(urls), options)
    shuffle = partial(sorted, key=lambda url: digest([options.caps.seed, _name(url)]))
    if audio:
        return _read_fetched(_download(shuffle(audio)[:needed]), _download(tables), options)
    corpus, waiting = Corpus(), shuffle(tables)
    while waiting and len(corpus.rows) < needed:
        corpus.extend(_read_tables(_download([waiting.pop(0)]), options))
    if waiting:
        corpus.notes.append(
            f"The cap is met, so {len(waiting)} of {len(tables)} shards were not fetched."
        )
    return corpus


def _read_fetched(audio: list[Path], tables: list[Path], options: ReadOptions) -> Corpus:
    """Read only the rows whose file is in `audio`, ignoring files that earlier runs fetched."""
    fetched, whole = set(map(os.path.realpath, audio)), _read_tables(tables, options)
    corpus = Corpus(left_out=whole.left_out)
    for row in whole.rows:
        if os.path.realpath(row.clip.recording.path) in fetched:
            corpus.rows.append(row)
        else:
            corpus.left_out.append(Rejection(row.file, row.line, _NOT_FETCHED))
    corpus.left_out += (rejection._replace(reason=_NOT_FETCHED) for rejection in whole.rejections)
    return corpus


def _read_tables(paths: list[Path], options: ReadOptions) -> Corpus:
    corpus = Corpus()
    for path in filter(is_table, paths):
        require_rows(part := read_file(path, options))
        corpus.extend(part)
    return corpus


def _name(url: str) -> str:
    """Return a file's path without the commit, so that a new commit selects the same files."""
    return match[3] if (match := _HUB_FILE.fullmatch(url)) else os.path.basename(url)


def _files_by_split(name: str, config: str) -> dict[str, list[str]]:
    """Return each split's files from the hub, caching the list for when the hub is unreachable."""
    from huggingface_hub import constants

    if os.path.isdir(name):
        return dict(_ask_for_files(name, config))
    remembered = Path(
        constants.HF_ASSETS_CACHE, "asrtune/datasets", f"{digest([name, config])}.json"
    )
    if not (constants.HF_HUB_OFFLINE and remembered.exists()):
        try:
            write_record(remembered, {"files": _ask_for_files(name, config)})
        except UserError:
            if not remembered.exists():
                raise
    files: dict[str, list[str]] = dict(read_record(remembered)["files"])
    return files


def _ask_for_files(name: str, config: str) -> list[tuple[str, list[str]]]:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # that would be telemetry
    datasets.config.USE_PARQUET_EXPORT = False  # and this would call a second service
    datasets.disable_progress_bars()
    try:
        files = datasets.load_dataset_builder(name, config or None).config.data_files
    except Exception as error:  # it raises a dozen unrelated kinds
        raise UserError(
            f"The data set {name} could not be opened on the Hugging Face hub. Check its name, "
            f"its config (hf:NAME:CONFIG) and the connection. ({str(error).strip()[:500]})"
        ) from None
    return [(str(split), list(urls)) for split, urls in (files or {}).items()]


def _download(urls: Sequence[str]) -> list[Path]:
    """Download files into the hub's cache, where a metadata table has its audio beside it."""
    from huggingface_hub import hf_hub_download
    from tqdm.contrib.concurrent import thread_map

    def fetch(url: str) -> Path:
        if not (match := _HUB_FILE.fullmatch(url)):
            return Path(url)  # the name was that of a local copy
        name, commit, file = match.groups()
        return Path(hf_hub_download(name, file, repo_type="dataset", revision=commit))

    return list(
        thread_map(fetch, urls, max_workers=8, desc="  downloading", leave=False, disable=None)
    )
