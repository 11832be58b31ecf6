"""The `asrtune` command."""

import argparse
import gc
import io
import os
import sys
from importlib import import_module
from pathlib import Path

from asrtune.errors import exit_on_user_error
from asrtune.recipe import recipe_command


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may not know the user's script
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_on_user_error():
        if sys.argv[1:2] == ["run"]:
            command, environment = recipe_command(sys.argv[2:])
            os.execvpe(command[0], command, environment)
        arguments = _parser().parse_args()
        gc.disable()  # scoring makes millions of small objects and no cycles
        import_module(f"asrtune.commands.{arguments.command}").main(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="asrtune", description="Fine-tune speech recognisers.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", help="the recipe; takes the options of run.sh")

    score = commands.add_parser("score", help="WER and CER of one Kaldi text file against another")
    score.add_argument("reference", type=Path, metavar="REF")
    score.add_argument("hypothesis", type=Path, metavar="HYP")
    score.add_argument("--lang", required=True, help="ISO 639-1 or 639-3 code")
    _add_scoring_options(score, normaliser="basic")

    compare = commands.add_parser("compare", help="whether one experiment is better than another")
    compare.add_argument("first", type=Path, help="an experiment's tag or folder")
    compare.add_argument("second", type=Path, help="likewise; the verdict is about this one")
    compare.add_argument("--ref", type=Path, help="references, to compare two Kaldi text files")
    compare.add_argument("--lang", help="ISO 639-1 or 639-3 code, with --ref")
    _add_scoring_options(compare, normaliser=None)
    return parser


def _add_scoring_options(parser: argparse.ArgumentParser, normaliser: str | None) -> None:
    parser.add_argument("--normaliser", choices=("basic", "whisper_english"), default=normaliser)
    parser.add_argument("--encoding", default="utf-8", help="of the text files")
    parser.add_argument("--json", action="store_true", help="print every figure, as JSON")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write RESULTS.md, alignments and trn files"
    )
