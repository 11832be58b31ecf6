"""The options that every corpus reader takes."""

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
    ignored: frozenset[Path] = frozenset()  # asrtune's own folders, which are not searched
    tiers: tuple[str, ...] = ()  # patterns for the names of the transcript tiers
    caps: Caps = Caps()  # lets a reader skip downloading what will not be used
    prefers_test: bool = False  # keep only the test rows of a corpus that has some
    lang: str = ""  # if set, it overrides the corpus's own languages
    default_lang: str = ""  # for a corpus that states no language
    split: str = ""  # the set that the corpus was given as, if any
    # Rewrites a table row's fields, to apply a publisher's conventions.
    adapt: Callable[[Mapping[str, str]], Mapping[str, str]] | None = None


class NotACorpus(UserError):
    """Raised for a file that lists no clips. In a folder, it may just be an unrelated table."""
