"""The model card. It may be published, so it names no folder, speaker or sentence."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from asrtune.export.format import Format, Tuned
from asrtune.export.verdict import Verdict
from asrtune.progress import spell_duration
from asrtune.scoring.markdown import escape, table
from asrtune.scoring.report import base_and_tuned, remarks, spread


class Story(NamedTuple):
    """How a model came about. The last three are stats.json, train.json and results.json."""

    tag: str
    method: str
    command: str
    stats: Mapping[str, Any]
    training: Mapping[str, Any]
    results: Mapping[str, Any]  # empty before stage 5


def model_card(tuned: Tuned, form: Format, story: Story, verdict: Verdict) -> str:
    base = tuned.base.public
    metadata = {
        "language": list(tuned.about.languages),
        "pipeline_tag": "automatic-speech-recognition",
        "tags": ["asrtune"],
        **({"base_model": base["name"]} if tuned.base.is_on_hub else {}),
        "library_name": form.library(tuned),
    }
    how = "with LoRA" if story.method == "lora" else "in full"
    blocks = [
        f"---\n{yaml.safe_dump(metadata, allow_unicode=True, sort_keys=False)}---",
        f"# {escape(story.tag)}",
        f"{escape(base['name'])} (revision `{base['revision']}`), fine-tuned {how} for "
        f"{', '.join(tuned.about.languages)}. The licences of that model and of the data apply.",
        "## Use",
        form.usage(tuned, tuned.labeller.language_code(tuned.about.lang)),
        f"Decoded in this way: {verdict.in_words()}.",
        "## Results",
        *_results(story),
        "## Data",
        _data(story.stats),
        "## Training",
        f"{story.training['steps']} steps ({story.training['epochs_run']:g} epochs) in asrtune, "
        f"on {spell_duration(story.stats['phases'][0]['seconds'])} of speech. "
        "Files are named here without their folders.",
        "\n".join(f"    {line}" for line in story.command.splitlines()),
    ]
    return "\n\n".join(blocks) + "\n"


def _results(story: Story) -> Iterator[str]:
    sets, valid = story.results.get("sets", {}), story.training["valid"]
    rows = [["valid", system, valid[system]["wer"], valid[system]["cer"], ""] for system in valid]
    rows += (
        [name, system, scores[system]["wer"], scores[system]["cer"], spread(scores[system])]
        for name, scores in sets.items()
        for system in valid
    )
    yield table(["set", "model", "WER", "CER", "95% interval"], rows)
    yield "Case and punctuation do not count. The validation set chose the checkpoint."
    for name, scores in sets.items():
        yield escape(f"{name}: {' '.join(remarks(scores, base_and_tuned(scores)))}")
    if worse := [c["title"] for c in story.results.get("checks", {}).values() if c["worse"]]:
        yield escape(f"Worse than the base model in: {'; '.join(worse)}.")


def _data(stats: Mapping[str, Any]) -> str:
    rows = (
        [name, about["clips"], f"{about['hours']:.2f}", about["speakers"] or "unknown"]
        for name, about in stats["sets"].items()
    )
    return table(["set", "clips", "hours", "speakers"], rows)
