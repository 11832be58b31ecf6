"""Reading text files in any encoding, and cleaning up their text."""

import codecs
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import webencodings

from asrtune.errors import UserError

MAX_LINE_CHARACTERS = 1_000_000
_LINE_AND_END = MAX_LINE_CHARACTERS + 1
# Matches control characters, and the escape sequences that colour text in a terminal.
_CONTROL = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\ufeff\ud800-\udfff]")

# A byte that cannot be decoded becomes NUL, which no text holds, so that its line can be named.
codecs.register_error("nul", lambda error: ("\0", error.end))


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Yield a file's lines lazily, without line ends. A byte order mark overrides `encoding`."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as raw:
        try:
            named = webencodings.Encoding(encoding, codecs.lookup(encoding))
            _, found = webencodings.decode(raw.peek(3)[:3], named, errors="nul")
            text = io.TextIOWrapper(raw, found.codec_info.name, errors="nul")
            for number, line in enumerate(iter(partial(text.readline, _LINE_AND_END), ""), 1):
                if "\0" in line or (len(line) == _LINE_AND_END and line[-1] != "\n"):
                    raise UserError(f"{path}, line {number}: {_fault(line, encoding)}")
                yield line.strip("\ufeff\n")
        except LookupError:
            raise UserError(f"--encoding {encoding} is not the name of an encoding.") from None
        except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeError) as error:
            raise UserError(f"{path} cannot be read: {error}") from None


def _fault(line: str, encoding: str) -> str:
    if "\0" in line:
        return (
            f"not {encoding} text. Save it as UTF-8, or name its encoding, as in --encoding cp1252."
        )
    return f"over {MAX_LINE_CHARACTERS:,} characters. Give each row a line of its own."


def clean(text: str) -> str:
    """Compose accents (NFC), collapse whitespace and drop control codes. The words stay as is."""
    if not text.isprintable():
        text = _CONTROL.sub("", text)
    elif text.isascii() and " " not in text:  # most ids and empty cells
        return text
    return unicodedata.normalize("NFC", " ".join(text.split()))


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Normalise a column's name: `Up Votes` and `up-votes` both become `up_votes`."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower()))
