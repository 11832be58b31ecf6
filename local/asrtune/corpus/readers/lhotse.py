"""Read Lhotse manifests: cuts, or supervisions with their recordings."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from asrtune.corpus.readers.fields import make_row
from asrtune.corpus.readers.layout import SAMPLE_RECORDS
from asrtune.corpus.readers.manifest import Item, read_objects
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.rows import BadRow, Corpus, Recording, Row
from asrtune.errors import UserError

Json = dict[str, Any]
_ROUNDING_SECONDS = 0.002
_KINDS = ("cuts", "supervisions", "recordings")
_KIND = re.compile(rf"(?<![a-z])({'|'.join(_KINDS)})(?![a-z]).*\.json")


def is_lhotse(item: Json) -> bool:
    kinds = (
        {"supervisions"},
        {"tracks"},
        {"recording_id", "channel"},
        {"sources", "sampling_rate"},
    )
    return any(keys <= item.keys() for keys in kinds)


def without_repeats(files: list[Path]) -> list[Path]:
    """Drop redundant Lhotse manifests: cuts contain the rest, and supervisions load recordings."""
    kinds = {file: match[1] for file in files if (match := _KIND.search(file.name))}
    fullest = min(kinds.values(), key=_KINDS.index, default=None)
    return [file for file in files if kinds.get(file, fullest) == fullest]


def read_lhotse(path: Path, first: Json, options: ReadOptions) -> Corpus:
    """Read a manifest, detecting its kind from `first`, the file's first object."""
    if "sources" in first:
        return _read_supervisions(_companion(path, "recordings", "supervisions"), path, options)
    if "recording_id" in first:
        return _read_supervisions(path, _companion(path, "supervisions", "recordings"), options)
    cuts = read_objects(path, options.encoding)
    sample = list(islice(cuts, SAMPLE_RECORDS))
    root = _root(path, [(cut or {}).get("recording") for _, cut in sample], options)
    corpus, seen = Corpus(), set()
    for line, cut in chain(sample, cuts):
        with corpus.rejecting(path, line), _well_formed():
            if not (cut and "recording" in cut):
                raise BadRow("a mixed or padded cut, or one of features, has no one recording")
            if not cut["supervisions"]:
                raise BadRow("no transcript")
            for supervision in cut["supervisions"]:
                with corpus.rejecting(path, line):
                    start = float(cut["start"]) + float(supervision["start"])
                    row = _row(path, line, supervision, start, cut["recording"], root, options)
                    if row.clip in seen:  # a supervision that spans several cuts is listed in each
                        raise BadRow(f"already in an earlier cut: {row.name}")
                    seen.add(row.clip)
                    corpus.rows.append(row)
    return corpus


def _read_supervisions(path: Path, recordings_path: Path, options: ReadOptions) -> Corpus:
    listed: Iterator[Item] = read_objects(recordings_path, options.encoding)
    recordings = {str(item.get("id")): item for _, item in listed if item}
    root = _root(recordings_path, list(islice(recordings.values(), SAMPLE_RECORDS)), options)
    corpus = Corpus()
    for line, supervision in read_objects(path, options.encoding):
        with corpus.rejecting(path, line), _well_formed():
            if not supervision or supervision["recording_id"] not in recordings:
                raise BadRow(f"its recording is not in {recordings_path.name}")
            recording, start = recordings[supervision["recording_id"]], float(supervision["start"])
            corpus.rows.append(_row(path, line, supervision, start, recording, root, options))
    return corpus


def _row(
    path: Path, line: int, supervision: Json, start: float, recording: Json, root: str,
    options: ReadOptions,
) -> Row:  # fmt: skip
    roles = {"id": "id", "text": "text", "speaker": "speaker", "lang": "language"}
    fields = {role: supervision.get(key) or "" for role, key in roles.items()}
    fields["start"] = f"{start:.6f}" if abs(start) > _ROUNDING_SECONDS else "0"
    end = start + float(supervision["duration"])
    if abs(end - float(recording["duration"])) > _ROUNDING_SECONDS:
        fields["end"] = f"{end:.6f}"
    audio = _audio(recording, supervision.get("channel", "0"), root, options)
    return make_row(path, line, audio, fields, options)


def _audio(
    recording: Json, channels: str | list[str], root: str, options: ReadOptions
) -> Recording:
    if changes := {t["name"] for t in recording.get("transforms") or []} - {"Resample"}:
        raise BadRow(f"the recording is changed by {min(changes)}; use the original manifest")
    wanted = channels if isinstance(channels, list) else [channels]
    source = next((s for s in recording["sources"] if wanted[0] in s["channels"]), None)
    if source is None:
        raise BadRow(f"the recording has no channel {wanted[0]}")
    if source["type"] != "file":
        raise BadRow(f"audio comes from a {source['type']}; only files are read from a manifest")
    audio = options.finder.recording(root, source["source"])
    if len(wanted) == 1 < len(source["channels"]):
        return audio._replace(channel=source["channels"].index(wanted[0]))
    return audio


def _root(path: Path, recordings: list[Any], options: ReadOptions) -> str:
    sources = (s for r in recordings if isinstance(r, dict) for s in r.get("sources") or [])
    return options.finder.root(path, (str(s.get("source")) for s in sources if isinstance(s, dict)))


def _companion(path: Path, kind: str, other: str) -> Path:
    companion = path.with_name(path.name.replace(kind, other))
    if companion == path or not companion.exists():
        raise UserError(f"{path} holds Lhotse {kind}. Put its {other} beside it, named alike.")
    return companion


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise BadRow(f"not as Lhotse writes it: {error!r}") from None
