"""Parse the location and language of a corpus, as the user gives them."""

import os
import re
from pathlib import Path

from asrtune.config import Section
from asrtune.language import is_code, standard_code

HUB = "hf:"


class Source(Section):
    location: str  # an absolute path, or hf:NAME[:CONFIG[:SPLITS]]
    lang: str = ""  # overrides the languages that the corpus states

    def __str__(self) -> str:
        return f"{self.lang}={self.location}" if self.lang else self.location

    @classmethod
    def parse(cls, text: str, folder: Path) -> "Source":
        """Parse `[LANG=]LOCATION` relative to `folder`. An existing path is always just a path."""
        lang, location = "", text
        if not os.path.exists(folder / text):
            if (match := re.fullmatch(r"([\w-]+)=(.+)", text)) and is_code(match[1]):
                lang, location = standard_code(match[1]), match[2]
            if location.startswith(HUB):
                return cls(location=location, lang=lang)
        return cls(location=os.path.abspath(folder / os.path.expanduser(location)), lang=lang)
