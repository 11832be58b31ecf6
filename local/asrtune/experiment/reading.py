"""Reads the corpus that an experiment's options name, for stage 1."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from asrtune.corpus.caps import Caps
from asrtune.corpus.kaldi import unique
from asrtune.corpus.pauses import pauses_after
from asrtune.corpus.readers import read_corpus
from asrtune.corpus.readers.file import table_name
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import Finder
from asrtune.corpus.rows import Clip, Corpus, is_test
from asrtune.corpus.source import Source
from asrtune.corpus.store import Keys, clip_keys
from asrtune.errors import UserError
from asrtune.experiment import recipe_corpus
from asrtune.experiment.definition import Experiment
from asrtune.language import is_same


class Reading(NamedTuple):
    corpus: Corpus
    given: set[str]  # the held-out sets that have an option of their own
    caps: Caps
    pauses: dict[int, Clip]  # the pause after a row, by the row's number
    keys: Keys  # the audio store's keys for `clips`
    names: list[str]  # of each corpus, if several are trained on
    digest: str  # changes with anything that data/ depends on

    @property
    def clips(self) -> list[Clip]:
        return [*(row.clip for row in self.corpus.rows), *self.pauses.values()]


def read(experiment: Experiment) -> Reading:
    o = experiment.options
    whole = [Source(location=str(recipe_corpus.corpus_folder(experiment)))] if o.recipe else o.data
    sources = [(source, "") for source in whole] + [(source, "train") for source in o.train_data]
    held = [(source, "valid") for source in o.valid_data]
    held += zip(o.test_data, _test_names(o.test_data, experiment.lang), strict=True)
    if experiment.candidates:
        sources, held = [], [(source, "test") for source in whole]
    ours = [experiment.dump, experiment.folder.parent, experiment.workdir / "data/previous"]
    columns = o.audio_column, o.text_column, o.text_ctc_column
    caps = Caps(o.max_train_clips, o.max_eval_clips, o.split_seed)
    ours += [experiment.workdir / "data"] * (experiment.workdir / "data/prepared.json").exists()
    options = ReadOptions(Finder(o.cwd), o.encoding, *columns, frozenset(ours), o.tier, caps)
    options = options._replace(prefers_test=bool(experiment.candidates))
    corpus = read_corpus(sources + held, experiment.lang, options)
    corpus.left_out += caps.thin(corpus)
    # A test set in another language is an extra one.
    given = {name for s, name in held if name == "valid" or not _is_foreign(s, experiment.lang)}
    clips = [row.clip for row in corpus.rows]
    pauses = pauses_after(clips)
    keys = clip_keys([*clips, *pauses.values()], experiment.dump / "audio")
    stems = [_plain(table_name(Path(source.location))) for source, _ in sources + held]
    names = unique(stems) if len(sources) > 1 else []
    rest = ascii((caps, sorted(given), len(corpus.left_out), names))
    state = hashlib.sha256(keys.tobytes() + rest.encode())
    rejections = (repr(x).replace(str(experiment.workdir), "") for x in corpus.rejections)
    for part in (rejections, (row[3:] for row in corpus.rows)):  # without a row's location
        for item in part:
            state.update(repr(item).encode())
    return Reading(corpus, given, caps, pauses, keys, names, state.hexdigest()[:16])


def _is_foreign(source: Source, lang: str) -> bool:
    return bool(source.lang) and not is_same(source.lang, lang)


def _plain(word: str) -> str:
    return re.sub(r"[^\w.-]+", "_", word)


def _test_names(sources: Sequence[Source], lang: str) -> list[str]:
    """Name the test sets: `test` for one, and by file, folder or language for several."""
    if len(sources) == 1:
        return [f"test_{sources[0].lang}" if _is_foreign(sources[0], lang) else "test"]
    paths = [Path(source.location) for source in sources]
    choices = map(table_name, paths), (p.parent.name for p in paths), (s.lang for s in sources)
    for words in choices:
        names = [name if is_test(name) else f"test_{name}" for name in map(_plain, words)]
        if len({name.lower() for name in names}) == len(names):
            return names
    raise UserError("Two --test_data have the same name. Rename one.")
