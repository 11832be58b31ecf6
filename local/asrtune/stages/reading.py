"""The corpus that an experiment's options name, as stage 1 reads it."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from asrtune.corpus.caps import Caps
from asrtune.corpus.readers import read_corpus
from asrtune.corpus.readers.file import table_name
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import Finder
from asrtune.corpus.rows import Corpus, Rejection
from asrtune.corpus.source import Source
from asrtune.corpus.store import Keys, clip_keys
from asrtune.errors import UserError
from asrtune.stages import fetch
from asrtune.stages.experiment import Experiment


class Reading(NamedTuple):
    corpus: Corpus
    given: set[str]  # the held-out sets that have an option of their own
    caps: Caps
    over_cap: list[Rejection]
    keys: Keys  # of each row's clip
    digest: str  # changes with anything that data/ depends on


def read(experiment: Experiment) -> Reading:
    o = experiment.options
    whole = [Source(location=str(fetch.corpus_folder(experiment)))] if o.recipe else o.data
    sources = [(source, "") for source in whole] + [(source, "train") for source in o.train_data]
    held = [(source, "valid") for source in o.valid_data]
    held += zip(o.test_data, _test_names(o.test_data), strict=True)
    ours = [experiment.dump, experiment.folder.parent, experiment.data / "previous"]
    ours += [experiment.data] if (experiment.data / "prepared.json").exists() else []
    columns = o.audio_column, o.text_column, o.text_ctc_column
    options = ReadOptions(Finder(o.cwd), o.encoding, *columns, frozenset(ours))
    corpus = read_corpus(sources + held, experiment.lang, options)
    caps = Caps(o.max_train_clips, o.max_eval_clips, o.split_seed)
    over_cap, given = caps.thin(corpus), {name for _, name in held}
    keys = clip_keys([row.clip for row in corpus.rows])
    state = hashlib.sha256(keys.tobytes() + ascii((caps, sorted(given), len(over_cap))).encode())
    for part in (corpus.rejections, (row[3:] for row in corpus.rows)):  # a row, less its place
        for item in part:
            state.update(repr(item).encode())
    return Reading(corpus, given, caps, over_cap, keys, state.hexdigest()[:16])


def _test_names(sources: Sequence[Source]) -> list[str]:
    """One set is `test`. Several are named for their files, their folders or their languages."""
    if len(sources) == 1:
        return ["test"]
    paths = [Path(source.location) for source in sources]
    choices = map(table_name, paths), (p.parent.name for p in paths), (s.lang for s in sources)
    for words in choices:
        names = [re.sub(r"[^\w.-]+", "_", word) for word in words]
        names = [name if name.startswith("test") else f"test_{name}" for name in names]
        if len({name.lower() for name in names}) == len(names):
            return names
    raise UserError("Two --test_data have the same name. Rename one.")
