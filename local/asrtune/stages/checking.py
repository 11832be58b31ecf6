"""Stage 5's checks, from what stage 4 decoded."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from asrtune.models.about import About
from asrtune.models.transcript import Transcript, read_transcripts
from asrtune.progress import spell_duration
from asrtune.scoring.checks import Check, Cue, has_words, median_boundary_error
from asrtune.scoring.counts import score
from asrtune.scoring.normalisers import Normaliser
from asrtune.stages import decode, probing
from asrtune.stages.experiment import Experiment, new_languages
from asrtune.stages.transcribing import details

Pair = list[dict[str, Transcript]]  # those of the base model, and of the tuned one


def run_checks(
    experiment: Experiment, sets: Mapping[str, Any], normaliser: Normaliser
) -> Iterator[Check]:
    """`sets` has the scores of the test sets."""
    cues = probing.cues(experiment)
    if probing.NON_SPEECH in cues:
        pair = _pair(experiment, probing.NON_SPEECH)
        invented = (sum(has_words(t.text) for t in found.values()) for found in pair)
        title = f"words invented, in {len(pair[0])} windows with no speech"
        yield Check("invented", title, "", *invented)
    if probing.LONG in cues:
        pair, new = _pair(experiment, probing.LONG), new_languages(experiment.folder)
        yield from _long_form(cues[probing.LONG], pair, experiment.lang, normaliser, new)
    names = [*sets, *[probing.LONG] * (probing.LONG in cues)]
    by_system = list(zip(*(_pair(experiment, name) for name in names), strict=True))
    loops = (sum(t.looped for found in each for t in found.values()) for each in by_system)
    count = sum(map(len, by_system[0]))
    yield Check("loops", f"loops, in {count} test clips and recordings", "", *loops)
    trained = About.read(experiment.folder / "model").languages
    for name, scores in sets.items():
        for lang, group in scores["base"]["by"]["language"].items():
            if lang != experiment.lang:
                metric, how = group["metric"], "" if lang in trained else ", not trained on"
                rates = (scores[s]["by"]["language"][lang][metric] for s in decode.COMPARED)
                title = f"{metric.upper()} in {lang}{how} ({name})"
                yield Check(f"{name}/{lang}", title, "%", *rates)


def _long_form(
    cues: Mapping[str, list[Cue]],
    pair: Pair,
    lang: str,
    normaliser: Normaliser,
    new: Collection[str],
) -> Iterator[Check]:
    said = {key: " ".join(text for text, _, _ in some) for key, some in cues.items()}
    texts = ({key: t.text for key, t in found.items()} for found in pair)
    scores = [score(said, some, lang, normaliser).with_new_languages(new) for some in texts]
    length = spell_duration(sum(some[-1][2] for some in cues.values()))
    title = f"{scores[0].metric.upper()}, on {length} of long recordings"
    yield Check("long_form", title, "%", *(round(s.error_rate, 2) for s in scores))
    base, tuned = (
        median_boundary_error(cues, {k: t.segments or t.words for k, t in found.items()}, lang)
        for found in pair
    )
    if base is not None and tuned is not None:
        yield Check("boundary_error", "median error of their cue boundaries", "s", base, tuned)


def _pair(experiment: Experiment, name: str) -> Pair:
    texts = (decode.hypotheses(experiment, system, name) for system in decode.COMPARED)
    return [read_transcripts(details(text)) for text in texts]
