"""Text files as people save them."""

import codecs
import re
import unicodedata
from pathlib import Path

import webencodings

from asrtune.errors import UserError

MAX_LINE_CHARACTERS = 100_000
_CONTROL = re.compile("[\x00-\x08\x0e-\x1b\x7f\ufeff]")


def read_lines(path: Path, encoding: str = "utf-8") -> list[str]:
    """Lines without their ends. A byte order mark outranks `encoding`."""
    try:
        codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
        text, _ = webencodings.decode(path.read_bytes(), codec, errors="strict")
    except LookupError:
        raise UserError(f"--encoding {encoding} is not the name of an encoding.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(
            f"{path}, line {line}: not {encoding} text. "
            "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
        ) from None
    lines = re.split(r"\r*\n|\r", text)  # str.splitlines would also cut at U+2028
    for number, content in enumerate(lines, 1):
        if len(content) > MAX_LINE_CHARACTERS:
            raise UserError(f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters.")
    return lines


def clean(text: str) -> str:
    """Composed accents and single plain spaces. What the text says is untouched."""
    return unicodedata.normalize("NFC", " ".join(_CONTROL.sub("", text).split()))
