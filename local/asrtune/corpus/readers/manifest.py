"""Read JSON Lines or a JSON list, such as a NeMo manifest."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from asrtune.corpus.numbers import numbers_among
from asrtune.corpus.readers import columns
from asrtune.corpus.readers.fields import Fields, make_row
from asrtune.corpus.readers.layout import SAMPLE_RECORDS
from asrtune.corpus.readers.options import NotACorpus, ReadOptions
from asrtune.corpus.rows import BadRow, Corpus
from asrtune.errors import UserError
from asrtune.text import read_lines

Item = tuple[int, dict[str, Any] | None]  # a line's number, and its object if it holds one
_NUMBERS_AS_TYPED = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=float)


def read_objects(path: Path, encoding: str) -> Iterator[Item]:
    """Yield each object with its line number, or with its position from 1 in a JSON list."""
    lines = (
        (n, text.strip()) for n, text in enumerate(read_lines(path, encoding), 1) if text.strip()
    )
    for count, (number, line) in enumerate(lines):
        if count == 0 and line.startswith("["):
            try:
                items = _NUMBERS_AS_TYPED.decode("\n".join([line, *(text for _, text in lines)]))
            except (ValueError, RecursionError) as error:
                raise UserError(f"{path} is not valid JSON: {error}") from None
            yield from enumerate((i if isinstance(i, dict) else None for i in items), 1)
            return
        try:
            item = _NUMBERS_AS_TYPED.decode(line.removesuffix(","))
        except (ValueError, RecursionError):
            item = None
        yield number, item if isinstance(item, dict) else None


def read_manifest(path: Path, items: Iterator[Item], options: ReadOptions) -> Corpus:
    @lru_cache(maxsize=256)
    def keys_by_role(keys: tuple[str, ...]) -> dict[str, str]:
        return {role: keys[n] for role, n in columns.by_name(keys, options, str(path)).items()}

    def fields_of(item: dict[str, Any]) -> Fields:
        keys = keys_by_role(tuple(item))
        others = ((k, v) for k, v in item.items() if k not in keys.values())
        numbers = numbers_among((k, str(v)) for k, v in others if isinstance(v, str | bool))
        return {role: cell_text(role, item[key]) for role, key in keys.items()} | {
            "numbers": numbers
        }

    sample = list(islice(items, SAMPLE_RECORDS))
    known = [fields_of(item) for _, item in sample if item]
    if sample and not known:
        raise NotACorpus(f"{path} holds neither a JSON object on each line nor a list of them.")
    for role in columns.NEEDED:
        if sample and not any(role in fields for fields in known):
            raise columns.missing(str(path), role, options)
    root = options.finder.root(path, (fields.get("audio", "") for fields in known))
    corpus = Corpus()
    for line, item in chain(sample, items):
        with corpus.rejecting(path, line):
            if item is None:
                raise BadRow("not a JSON object")
            fields = fields_of(item)
            if "text" not in fields:
                raise BadRow("no transcript")
            recording = options.finder.recording(root, fields.get("audio", ""))
            corpus.rows.append(make_row(path, line, recording, fields, options))
    return corpus


def cell_text(role: str, value: Any) -> str:
    """Return a value as text, unwrapping {"path": ...} and lists. NaN is "", except in a time."""
    value = value.get("path") if isinstance(value, dict) and role == "audio" else value
    if value is not None and role in columns.TIMES:
        return str(value).strip()
    if (
        isinstance(value, list)
        and role.startswith("text")
        and all(isinstance(v, str) for v in value)
    ):
        value = " ".join(value)
    return value.strip() if isinstance(value, str) else ""
