"""The export formats of a tuned model, each with its target runtime. Imports no torch."""

from asrtune.errors import UserError
from asrtune.export.base import Format
from asrtune.export.ctranslate2 import FasterWhisper
from asrtune.export.ggml import Ggml
from asrtune.export.hub import Adapter, Hub
from asrtune.models.source import ModelSource

FORMATS: dict[str, Format] = {f.name: f for f in (Hub(), Adapter(), FasterWhisper(), Ggml())}
_ALIASES = {
    "ct2": "ctranslate2", "faster-whisper": "ctranslate2", "whisper.cpp": "ggml", "adapter": "lora",
}  # fmt: skip


def format_of(source: ModelSource) -> Format | None:
    """Return the format of an export that only its own runtime can decode, or None."""
    return next((form for form in FORMATS.values() if form.recognises(source.folder)), None)


def chosen_formats(typed: str | None, base: ModelSource, method: str) -> list[str]:
    """Return the format names that --export selects. `method` is empty if it is not yet known."""
    fitting = [name for name, f in FORMATS.items() if not f.why_unfit(base, method)]
    words = (typed or "default").lower().replace(",", " ").split()
    groups = {"default": [n for n in fitting if FORMATS[n].by_default], "all": fitting, "none": []}
    names = [name for word in words for name in groups.get(word, [_ALIASES.get(word, word)])]
    for name in names:
        if name not in FORMATS:
            raise UserError(
                f"--export: no format {name}. There are: {', '.join([*FORMATS, *groups])}."
            )
        if why_unfit := FORMATS[name].why_unfit(base, method):
            raise UserError(f"--export {name} {why_unfit}. Write --export default.")
    return [name for name in FORMATS if name in names]
