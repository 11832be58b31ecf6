"""Data sets on the Hugging Face hub: `hf:NAME[:CONFIG[:SPLIT+SPLIT]]`.

`datasets` only tells which files make up a split. They are then read like any others, since its
own audio decoder breaks with any mismatch of torch.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from asrtune.corpus.readers.fields import split_named
from asrtune.corpus.readers.file import is_table, read_file
from asrtune.corpus.readers.folder import require_rows, select_splits
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.rows import Corpus
from asrtune.errors import UserError

_HUB_FILE = re.compile(r"hf://datasets/([^@]+)@(\w+)/(.+)")


def read_hub(location: str, options: ReadOptions) -> Corpus:
    """Splits that are joined by name become one corpus, to be split anew."""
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
        for path in filter(is_table, _download(files[split])):
            require_rows(part := read_file(path, options))
            corpus.extend(part, splits[split])
    return corpus


def _files_by_split(name: str, config: str) -> dict[str, list[str]]:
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
    return {str(split): list(urls) for split, urls in (files or {}).items()}


def _download(urls: Sequence[str]) -> list[Path]:
    """Into the hub's own cache, where a metadata table has its audio beside it."""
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
