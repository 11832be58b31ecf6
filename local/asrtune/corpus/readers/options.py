"""What every reader is told."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from asrtune.corpus.caps import Caps
from asrtune.corpus.readers.paths import Finder
from asrtune.errors import UserError


class ReadOptions(NamedTuple):
    finder: Finder
    encoding: str = "utf-8"
    audio_column: str | None = None
    text_column: str | None = None
    text_ctc_column: str | None = None
    ignored: frozenset[Path] = frozenset()  # folders of our own, which a search does not enter
    tiers: tuple[str, ...] = ()  # patterns for the names of those that are the transcript
    caps: Caps = Caps()  # which spare a reader from fetching what will not be used
    prefers_test: bool = False  # whether only its test rows are wanted of a corpus that has some
    lang: str = ""  # if set, it outranks the corpus's own languages
    default_lang: str = ""  # of a corpus that names none
    split: str = ""  # the set that the corpus was given as, if any
    # What a publisher's conventions make of a table's row.
    adapt: Callable[[Mapping[str, str]], Mapping[str, str]] | None = None


class NotACorpus(UserError):
    """The file lists no clips. In a folder, it may be some other table that came with them."""
