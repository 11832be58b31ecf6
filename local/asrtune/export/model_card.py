"""Writing the model card. It may be published, so it names no folder, speaker or sentence."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from asrtune import __version__
from asrtune.export.base import Format, Tuned, Verdict
from asrtune.models.metadata import UNPUBLISHED, ancestry, licence
from asrtune.progress import format_duration
from asrtune.scoring.markdown import escape, table
from asrtune.scoring.summary import base_and_tuned, remarks, spread

_TASK = "automatic-speech-recognition"


class ModelCardData(NamedTuple):
    """How a model was trained. The last three fields are stats.json, train.json, results.json."""

    method: str
    command: str
    stats: Mapping[str, Any]
    training: Mapping[str, Any]
    results: Mapping[str, Any]  # empty before stage 5


def model_card(tuned: Tuned, form: Format, card_data: ModelCardData, verdict: Verdict) -> str:
    ancestors, names = ancestry(tuned.base), _set_names(card_data.stats["sets"])
    published = [model["name"] for model in ancestors if model["name"] != UNPUBLISHED]
    langs = ", ".join(tuned.metadata.languages)
    title = f"{published[0].rpartition('/')[2] if published else 'A model'}, fine-tuned for {langs}"
    metadata = {
        **(licence(tuned.base) or {"license": "unknown"}),
        "language": list(tuned.metadata.languages),
        **({"base_model": published[0]} if published else {}),
        "library_name": form.library(tuned),
        "pipeline_tag": _TASK,
        "tags": ["asrtune"],
        "metrics": ["wer", "cer"],
        "model-index": [{"name": title, "results": list(_index(card_data, names))}],
    }
    descent = ", which comes from ".join(
        f"{escape(model['name'])} (revision `{model['revision']}`)" for model in ancestors
    )
    how = "with LoRA" if card_data.method == "lora" else "in full"
    blocks = [
        f"---\n{yaml.safe_dump(metadata, allow_unicode=True, sort_keys=False)}---",
        f"# {escape(title)}",
        f"Fine-tuned {how} from {descent}. The licence above is the base model's. That of the "
        "training data applies too.",
        "## Use",
        form.usage(tuned, tuned.target_encoder.language_code(tuned.metadata.lang)),
        f"Checked in {form.library(tuned)}, with greedy decoding: {verdict.describe()}.",
        "## Results",
        *_results(card_data, names),
        "## Data",
        _data(card_data.stats, names),
        "## Training",
        f"{card_data.training['steps']} steps ({card_data.training['epochs_run']:g} epochs) "
        f"in asrtune {__version__}, "
        f"on {format_duration(card_data.stats['phases'][0]['seconds'])} of speech. "
        "Words in capitals stand for private files.",
        "\n".join(f"    {line}" for line in card_data.command.splitlines()),
    ]
    return "\n\n".join(blocks) + "\n"


def _set_names(sets: Iterable[str]) -> dict[str, str]:
    """Return each set's name for the card. Test sets named after the user's files get numbers."""
    named = [name for name in sets if name.startswith("test_")]
    return {name: f"test {named.index(name) + 1}" if name in named else name for name in sets}


def _index(card_data: ModelCardData, names: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    tests = {name: scores["tuned"] for name, scores in card_data.results.get("sets", {}).items()}
    for name, rates in (tests or {"valid": card_data.training["valid"]["tuned"]}).items():
        yield {
            "task": {"type": _TASK},
            "dataset": {"name": f"held-out clips ({names[name]})", "type": "held-out"},
            "metrics": [{"type": key, "value": round(rates[key], 2)} for key in ("wer", "cer")],
        }


def _results(card_data: ModelCardData, names: Mapping[str, str]) -> Iterator[str]:
    sets, valid = card_data.results.get("sets", {}), card_data.training["valid"]
    rows = [["valid", system, valid[system]["wer"], valid[system]["cer"], ""] for system in valid]
    rows += (
        [names[name], key, scores[key]["wer"], scores[key]["cer"], spread(scores[key])]
        for name, scores in sets.items()
        for key in valid
    )
    yield table(["set", "model", "WER", "CER", "95% interval"], rows)
    yield "Case and punctuation do not count. The validation set chose the checkpoint."
    for name, scores in sets.items():
        yield escape(f"{names[name]}: {' '.join(remarks(scores, base_and_tuned(scores)))}")
    titles = (c["title"] for c in card_data.results.get("checks", {}).values() if c["worse"])
    if worse := [re.sub(r"(?<=\()test_.*(?=\)$)", lambda m: names[m[0]], t) for t in titles]:
        yield escape(f"Worse than the base model in: {'; '.join(worse)}.")


def _data(stats: Mapping[str, Any], names: Mapping[str, str]) -> str:
    rows = (
        [names[name], size["clips"], f"{size['hours']:.2f}", size["speakers"] or "unknown"]
        for name, size in stats["sets"].items()
    )
    return table(["set", "clips", "hours", "speakers"], rows)
