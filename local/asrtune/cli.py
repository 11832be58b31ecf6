"""The entry point and argument parser of the `asrtune` command."""

import argparse
import io
import os
import sys
from importlib import import_module
from pathlib import Path

from asrtune.errors import exit_on_user_error
from asrtune.recipe import recipe_command

_LANG = "ISO 639-1 or 639-3 code"
_BEAM = "default 5 for Whisper, and otherwise 1"
_NORMALISERS = ("basic", "asrtune-1", "asrtune-2", "whisper_english")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may not encode the user's script
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with exit_on_user_error():
        if sys.argv[1:2] == ["run"]:
            command, environment = recipe_command(sys.argv[2:])
            os.execvpe(command[0], command, environment)
        # As in run.sh, - and _ are interchangeable in the name of an option.
        words = [_underscored(word) if word.startswith("--") else word for word in sys.argv[1:]]
        arguments = _parser().parse_args(words)
        import_module(f"asrtune.commands.{arguments.command}").main(arguments)


def _underscored(option: str) -> str:
    name, equals, value = option[2:].partition("=")
    return f"--{name.replace('-', '_')}{equals}{value}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="asrtune", description="Fine-tune speech recognisers.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", help="the recipe; takes the options of run.sh")
    for name, add_options, about in (
        ("new", _new, "write a recipe for your own corpus"),
        ("evaluate", _evaluate, "rank existing models on a corpus, with no training"),
        ("transcribe", _transcribe, "text or subtitles for audio and video files"),
        ("score", _score, "WER and CER of one file of transcripts against another"),
        ("list", _list, "show the experiments of a working folder"),
        ("clean", _clean, "reclaim the space of what no experiment uses"),
        ("compare", _compare, "whether one experiment is better than another"),
    ):
        add_options(commands.add_parser(name, help=about, description=about))
    commands.add_parser("doctor", help="show versions, devices, the queue and what is missing")
    return parser


def _new(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--lang", required=True, help=_LANG)
    parser.add_argument("--model", help="hub name or folder; default openai/whisper-small")
    parser.add_argument("--data", help="the corpus; else its local/data.sh makes one")


def _evaluate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", action="append", required=True, help="a corpus, as for run.sh; repeats")
    add("--lang", required=True, help=_LANG)
    add(
        "--model", action="append", help="hub name, folder or tag; repeats; default a few that suit"
    )
    add("--json", action="store_true", help="print every figure, as JSON")
    add("--beam_size", type=int, metavar="N", help=_BEAM)
    add("--normaliser", choices=_NORMALISERS)
    add("--max_eval_clips", type=int, metavar="N", help="score a sample of this size")
    add("--tag", help="the results go to exp/TAG; default evaluate_LANG")
    for name in ("encoding", "audio_column", "text_column", "workdir", "nj", "ngpu", "cmd_backend"):
        add(f"--{name}", help="as for run.sh")
    add("--tier", action="append", help="as for run.sh")
    add("--recipe", metavar="DIR", help="a folder whose cmd.sh runs the jobs")


def _transcribe(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="FILE", help="or a folder, which is searched")
    add("--model", help="hub name, folder or tag; default the experiment last prepared here")
    add("--lang", help=f"{_LANG}; default a tuned model's own, else detected")
    add("--format", type=str.lower, help="text (default), srt, vtt or json; commas join several")
    add("--out", type=Path, metavar="DIR", help="write a file for each; default standard output")
    add("--existing", choices=("skip", "replace"), help="what to do with files already in --out")
    add("--beam_size", type=int, metavar="N", help=_BEAM)
    add("--window", choices=("short", "full"), help="default short if validation showed no loss")
    add("--precision", choices=("fp32", "int8"), help="default int8 if validation showed no loss")
    add("--device", choices=("cpu", "cuda"), help="default a GPU if there is one")


def _list(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=Path, default=Path(), help="default the current folder")
    parser.add_argument("--json", action="store_true", help="print them as JSON")


def _clean(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=Path, default=Path(), help="default the current folder")
    parser.add_argument("--yes", action="store_true", help="remove without asking")
    parser.add_argument("--previous", action="store_true", help="also the outputs in previous/")


def _score(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", type=Path, metavar="REF")
    parser.add_argument("hypothesis", type=Path, metavar="HYP")
    parser.add_argument("--lang", required=True, help=_LANG)
    _add_scoring_options(parser, normaliser="basic")


def _compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, help="an experiment's tag or folder")
    parser.add_argument("second", type=Path, help="likewise; the verdict is about this one")
    parser.add_argument("--ref", type=Path, help="references, to compare two files of transcripts")
    parser.add_argument("--lang", help=f"{_LANG}, with --ref")
    _add_scoring_options(parser, normaliser=None)


def _add_scoring_options(parser: argparse.ArgumentParser, normaliser: str | None) -> None:
    parser.add_argument("--normaliser", choices=_NORMALISERS, default=normaliser)
    parser.add_argument(
        "--format", choices=("kaldi", "lines"), help="whether lines begin with ids, if in doubt"
    )
    parser.add_argument("--encoding", default="utf-8", help="of the text files")
    parser.add_argument("--json", action="store_true", help="print every figure, as JSON")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write RESULTS.md, alignments and trn files"
    )
