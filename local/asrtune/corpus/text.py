"""Text files as people save them."""

import codecs
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path

import webencodings

from asrtune.errors import UserError

MAX_LINE_CHARACTERS = 1_000_000
_CONTROL = re.compile("[\x00-\x08\x0e-\x1b\x7f\ufeff\ud800-\udfff]")

# A byte that cannot be decoded becomes NUL, which no text holds, so that its line can be named.
codecs.register_error("nul", lambda error: ("\0", error.end))


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Lines without their ends, a few at a time. A byte order mark outranks `encoding`."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as raw:
        try:
            named = webencodings.Encoding(encoding, codecs.lookup(encoding))
            _, found = webencodings.decode(raw.peek(3)[:3], named, errors="nul")
            text = io.TextIOWrapper(raw, found.codec_info.name, errors="nul")
            lines = iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1).lstrip("\ufeff"), "")
            for number, line in enumerate(lines, 1):
                yield _checked(line.removesuffix("\n"), f"{path}, line {number}", encoding)
        except LookupError:
            raise UserError(f"--encoding {encoding} is not the name of an encoding.") from None
        except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeError) as error:
            raise UserError(f"{path} cannot be read: {error}") from None


def _checked(line: str, place: str, encoding: str) -> str:
    if "\0" in line:
        raise UserError(
            f"{place}: not {encoding} text. "
            "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
        )
    if len(line) > MAX_LINE_CHARACTERS:
        raise UserError(f"{place}: over {MAX_LINE_CHARACTERS:,} characters. Give each row a line.")
    return line


def clean(text: str) -> str:
    """Composed accents and single plain spaces. What the text says is untouched."""
    if not text.isprintable():
        text = _CONTROL.sub("", text)
    return unicodedata.normalize("NFC", " ".join(text.split()))
