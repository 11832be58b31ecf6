"""`asrtune score`: compute WER and CER from files. `asrtune compare` shares the helpers here."""

import gc
import json
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from asrtune.corpus.references import ReferenceFile
from asrtune.errors import UserError
from asrtune.files import write_text
from asrtune.language import standard_code
from asrtune.scoring.evaluation import References, evaluate
from asrtune.scoring.markdown import markdown
from asrtune.scoring.normalisers import Normaliser, load_normaliser, require_english
from asrtune.scoring.summary import Results, Systems, scope, spread


def main(arguments: Namespace) -> None:
    gc.disable()  # scoring makes millions of small objects and no cycles
    check_out_folder(arguments.out)
    file = reference_file(arguments.reference, arguments)
    references, hypotheses = file.references, file.hypotheses(arguments.hypothesis)
    normaliser = normaliser_for(arguments.normaliser, references)
    folders = {"hyp": arguments.out} if arguments.out else {}
    scores = evaluate(references, {"hyp": hypotheses}, normaliser, folders=folders)
    if arguments.out:
        systems = Systems({"hyp": str(arguments.hypothesis)})
        write_page(arguments.out, {str(arguments.reference): scores}, systems, normaliser)
    print(json.dumps(scores["hyp"]) if arguments.json else _in_words(scores["hyp"]))


def reference_file(path: Path, arguments: Namespace) -> ReferenceFile:
    return ReferenceFile(path, standard_code(arguments.lang), arguments.encoding, arguments.format)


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
        "95% interval of the {name}: {spread}. Normaliser: {normaliser}.\n{scope}\n"
        "Raw, with case and punctuation: WER {raw[wer]:.2f}  CER {raw[cer]:.2f}"
    ).format(**result, name=result["metric"].upper(), spread=spread(result), scope=scope(result))
