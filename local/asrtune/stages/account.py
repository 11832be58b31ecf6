"""Stage 2's stats.json, for people."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from asrtune.corpus.survey import RARE_BELOW
from asrtune.progress import as_table, some_of, spell_duration
from asrtune.scoring.report import describe_overlap

_CHARACTERS_SHOWN = 20


def account(stats: Mapping[str, Any], scores: Iterable[str], folder: Path) -> Iterator[str]:
    """`scores` are the lines on quality."""
    sets = stats["sets"]
    header = ["", "clips", "hours", "speakers", "seconds: min, 5%, median, 95%, max", "tokens"]
    yield from as_table([header, *(_row(name, about) for name, about in sets.items())])
    if len(langs := sets["train"]["languages"]) > 1:
        yield "Training clips by language: " + ", ".join(f"{lang} {n}" for lang, n in langs.items())
    if rare := stats["rare_characters"]:
        yield f"Characters that training has under {RARE_BELOW} times: {_spell(rare)}"
    for name, about in list(sets.items())[1:]:
        if unseen := about["unseen_characters"]:
            yield f"Characters of {name} that training never has: {_spell(unseen)}"
        yield from describe_overlap(name, about["clips"], about["shared_with_training"])
    for reason, count in stats["suspects"].items():
        yield f"Likely mislabelled, but kept ({reason}): {count}, listed in {folder / 'suspects'}"
    for reason, count in stats["left_out_reasons"].items():
        yield f"Left out of training ({reason}): {count}, listed in {folder / 'left_out'}"
    yield from stats["notes"]
    yield from scores
    for phase in stats["phases"]:
        yield from _phase(phase, stats, folder)


def _phase(phase: Mapping[str, Any], stats: Mapping[str, Any], folder: Path) -> Iterator[str]:
    where = f" in the phase {phase['name']}" if phase["name"] else ""
    size = f"{phase['clips']} clips, {spell_duration(phase['seconds'])}"
    for name, count in phase["unjudged"].items():
        yield f"{count} clips have no number for {name}, and pass that bound{where}."
    if phase["filtered"]:
        causes = ", ".join(f"{count} for {why}" for why, count in phase["filtered"].items())
        yield f"Filtered out{where}: {causes}, listed in {folder / phase['listing']}"
        size += f" of {spell_duration(stats['seconds'])}"
    else:
        size += f", {stats['tokens']} tokens"
    if phase["epoch_seconds"] != phase["seconds"]:
        size += f", weighted to {spell_duration(phase['epoch_seconds'])} an epoch"
    yield f"To train on{where}: {size}, in {phase['steps']} steps ({phase['epochs']:g} epochs)."


def _row(name: str, about: Mapping[str, Any]) -> list[str]:
    seconds = " ".join(f"{value:5.1f}" for value in about["seconds"].values())
    tokens = " ".join(f"{value:3}" for value in about["tokens"].values())
    return [
        name,
        str(about["clips"]),
        f"{about['hours']:.2f}",
        str(about["speakers"] or "?"),
        seconds,
        tokens,
    ]


def _spell(characters: Mapping[str, int]) -> str:
    shown = [c if c.isprintable() and c != " " else f"U+{ord(c):04X}" for c in characters]
    return some_of(shown, _CHARACTERS_SHOWN, " ")
