"""Read Label Studio's exports of audio transcription: JSON, and the flat JSON-MIN."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from asrtune.corpus.annotations.parse import Interval
from asrtune.corpus.annotations.tiers import without_marks
from asrtune.corpus.numbers import parse_seconds
from asrtune.corpus.readers.annotated import Turn, add_turns
from asrtune.corpus.readers.fields import make_row
from asrtune.corpus.readers.manifest import Item
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import has_audio_suffix
from asrtune.corpus.rows import BadRow, Corpus, LeftOut, Recording

Json = dict[str, Any]
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio puts before an uploaded name
_FOLDERS = (".", "audio", "clips", "wavs", "wav", "media")
_NOT_SPEAKERS = {"speech", "noise"}  # the labels of its own template


def is_label_studio(item: Json) -> bool:
    is_task = isinstance(item.get("data"), dict) and "annotations" in item
    return is_task or {"annotation_id", "annotator"} <= item.keys()


def read_label_studio(path: Path, items: Iterable[Item], options: ReadOptions) -> Corpus:
    corpus = Corpus()
    for number, task in items:
        with corpus.rejecting(path, number):
            try:
                _read_task(task or {}, path, number, corpus, options)
            except (AttributeError, KeyError, TypeError) as error:
                raise BadRow(f"not a task as Label Studio writes one: {error}") from None
    return corpus


def _read_task(task: Json, path: Path, number: int, corpus: Corpus, options: ReadOptions) -> None:
    values = list(_regions(task) if "annotations" in task else _flat_regions(task, options))
    if not any(value.get("text") for value in values):
        raise LeftOut("not transcribed yet")
    recording, turns = _recording(task.get("data", task), path, options), []
    for value in (value for value in values if value.get("text")):
        text = " ".join(value["text"]) if isinstance(value["text"], list) else value["text"]
        speaker = next((x for x in value.get("labels", ()) if x.lower() not in _NOT_SPEAKERS), "")
        if "start" in value:
            span = (parse_seconds(str(value[edge])) for edge in ("start", "end"))
            turns.append(Turn(recording, speaker, Interval(number, next(span), next(span), text)))
        elif len(values) == 1:
            fields = {"text": without_marks(text), "speaker": speaker}
            corpus.rows.append(make_row(path, number, recording, fields, options))
        elif not any("start" in other and other.get("text") for other in values):
            raise BadRow("several texts for one recording: keep the transcript alone in the export")
    add_turns(turns, path, corpus, options)


def _regions(task: Json) -> Iterator[Json]:
    """Return the regions of the ground-truth annotation, or else of the last one not skipped.

    A region's label and its text are separate results with one id, so they are merged.
    """
    made = [item for item in task["annotations"] if not item.get("was_cancelled")]
    regions: dict[object, Json] = defaultdict(dict)
    for annotation in sorted(made, key=lambda item: bool(item.get("ground_truth")))[-1:]:
        for n, result in enumerate(annotation["result"]):
            if result.get("type") in ("textarea", "labels"):
                regions[result.get("id", n)] |= result["value"]
    return iter(regions.values())


def _flat_regions(task: Json, options: ReadOptions) -> Iterator[Json]:
    """Return a JSON-MIN task's regions. It lists them and their texts separately, in one order."""
    names = (
        [options.text_column] if options.text_column else ["transcription", "transcript", "text"]
    )
    texts: Any = next((task[name] for name in names if name in task), [])
    texts = texts if isinstance(texts, list) else [texts]
    lists = (value for value in task.values() if isinstance(value, list) and value)
    timed = next((x for x in lists if isinstance(x[0], dict) and "start" in x[0]), [])
    if not (timed and texts):
        return iter([{"text": texts}])
    if len(timed) != len(texts):
        raise BadRow("regions and texts differ in number: export as JSON, which pairs them")
    return (region | {"text": text} for region, text in zip(timed, texts, strict=True))


def _recording(data: Json, path: Path, options: ReadOptions) -> Recording:
    """Look near the export for the file that a URL names. Nothing is downloaded."""
    cells = (unquote(value) for value in data.values() if isinstance(value, str))
    urls = (cell.partition("?d=")[2] or cell.partition("?")[0] for cell in cells)
    if not (url := next(filter(has_audio_suffix, urls), "")):
        raise BadRow("no audio path")
    name = PurePosixPath(url).name
    places = [(".", url), (".", url.removeprefix("/data/"))]
    places += [(folder, n) for n in (name, _UPLOAD_PREFIX.sub("", name)) for folder in _FOLDERS]
    for folder, written in places:
        if found := options.finder.find(str(path.parent / folder), written):
            return found
    raise BadRow(f"audio file not found: put {name} beside the export")
