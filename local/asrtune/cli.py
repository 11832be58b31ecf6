"""The `asrtune` command."""

import argparse
import json
import os
import sys
from pathlib import Path

from asrtune.errors import UserError, exit_on_user_error


def main() -> None:
    parser = argparse.ArgumentParser(prog="asrtune", description="Fine-tune speech recognisers.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", help="the recipe; takes the options of run.sh")
    scoring = commands.add_parser(
        "score", help="WER and CER of one Kaldi text file against another"
    )
    scoring.add_argument("reference", type=Path, metavar="REF")
    scoring.add_argument("hypothesis", type=Path, metavar="HYP")
    scoring.add_argument("--lang", required=True, help="ISO 639-1 or 639-3 code")
    scoring.add_argument("--json", action="store_true", help="print every count, as JSON")
    with exit_on_user_error():
        if sys.argv[1:2] == ["run"]:
            _run(sys.argv[2:])
        arguments = parser.parse_args()
        _score(arguments.reference, arguments.hypothesis, arguments.lang, arguments.json)


def _run(options: list[str]) -> None:
    script = Path(__file__).parents[2] / "run.sh"
    if not script.exists():
        raise UserError("`asrtune run` needs a clone, installed with `pip install -e .`")
    os.execvpe("bash", ["bash", str(script), *options], os.environ | {"VIRTUAL_ENV": sys.prefix})


def _score(reference: Path, hypothesis: Path, lang: str, as_json: bool) -> None:
    from asrtune.corpus.kaldi import read_values
    from asrtune.language import standard_code
    from asrtune.scoring.counts import score
    from asrtune.scoring.report import name_missing

    references, hypotheses = read_values(reference), read_values(hypothesis)
    if not references:
        raise UserError(f"{reference} has no lines of the form `id words`.")
    result = score(references, hypotheses, standard_code(lang))
    if result.missing:
        print(f"warning: {name_missing(result.missing)}", file=sys.stderr)
    if extra := hypotheses.keys() - references.keys():
        print(f"warning: {len(extra)} without a reference, such as {min(extra)}", file=sys.stderr)
    counts = result.as_dict()
    line = (
        "WER {wer:.2f}  CER {cer:.2f}  ({words} words: {substitutions} substituted, "
        "{deletions} deleted, {insertions} inserted)"
    )
    print(json.dumps(counts) if as_json else line.format(**counts))
