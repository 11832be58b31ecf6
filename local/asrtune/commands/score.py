"""`asrtune score`, and what `asrtune compare` shares with it."""

import gc
import json
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from asrtune.corpus.kaldi import read_values
from asrtune.corpus.references import read_references
from asrtune.errors import UserError
from asrtune.files import write_text
from asrtune.language import standard_code
from asrtune.progress import some_of
from asrtune.scoring.evaluation import References, evaluate
from asrtune.scoring.markdown import markdown
from asrtune.scoring.normalisers import Normaliser, load_normaliser, require_english
from asrtune.scoring.report import Results, Systems, name_missing, spread


def main(arguments: Namespace) -> None:
    gc.disable()  # scoring makes millions of small objects and no cycles
    check_out_folder(arguments.out)
    references = read_references(
        arguments.reference, standard_code(arguments.lang), arguments.encoding
    )
    hypotheses = read_hypotheses(arguments.hypothesis, references, arguments.encoding)
    normaliser = normaliser_for(arguments.normaliser, references)
    folders = {"hyp": arguments.out} if arguments.out else {}
    scores = evaluate(references, {"hyp": hypotheses}, normaliser, folders=folders)
    if arguments.out:
        systems = Systems({"hyp": str(arguments.hypothesis)})
        write_page(arguments.out, {str(arguments.reference): scores}, systems, normaliser)
    print(json.dumps(scores["hyp"]) if arguments.json else _in_words(scores["hyp"]))


def read_hypotheses(path: Path, references: References, encoding: str) -> dict[str, str]:
    hypotheses = read_values(path, encoding)
    if missing := [key for key in references.texts if key not in hypotheses]:
        print(f"warning: {path}: {name_missing(missing)}", file=sys.stderr)
    if extra := [key for key in hypotheses if key not in references.texts]:
        print(
            f"warning: {path}: {len(extra)} without a reference: {some_of(extra)}", file=sys.stderr
        )
    if hypotheses and len(extra) == len(hypotheses):
        print("warning: no id matches. Each line must be an id, then its words.", file=sys.stderr)
    return hypotheses


def normaliser_for(choice: str, *sets: References) -> Normaliser:
    require_english(choice, {lang for references in sets for lang in references.langs.values()})
    return load_normaliser(choice)


def write_page(
    folder: Path, sets: Mapping[str, Results], systems: Systems, normaliser: Normaliser
) -> None:
    title = " against ".join(systems.labels.values())
    write_text(
        folder / "RESULTS.md", markdown(title, [f"normaliser: {normaliser.name}"], sets, systems)
    )


def check_out_folder(folder: Path | None) -> None:
    if folder and folder.is_dir() and any(folder.iterdir()):
        raise UserError(f"--out {folder} is not empty. Name a new folder.")


def _in_words(result: Results) -> str:
    return (
        "WER {wer:.2f}  CER {cer:.2f}  ({words} words: {substitutions} substituted, "
        "{deletions} deleted, {insertions} inserted)\n"
        "95% interval of the {name}: {spread}. Normaliser: {normaliser}.\n"
        "Raw, with case and punctuation: WER {raw[wer]:.2f}  CER {raw[cer]:.2f}"
    ).format(**result, name=result["metric"].upper(), spread=spread(result))
