"""`asrtune score` and `compare` beside NIST's sclite, on copies of real decodes."""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path

from asrtune.corpus.kaldi import read_values, write_values
from commands import timed

_ASRTUNE = Path(sys.executable).with_name("asrtune")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path, help="exp/TAG, after stage 5")
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--utterances", type=int, default=100_000)
    args = parser.parse_args()
    work, lang = args.workdir, json.loads((args.experiment / "results.json").read_bytes())["lang"]
    for name, source in (
        ("ref", "score/reference"),
        ("base", "decode/base"),
        ("tuned", "decode/tuned"),
    ):
        texts = list(read_values(args.experiment / source / "test/text").values())
        write_values(work / name, {f"u{n}": texts[n % len(texts)] for n in range(args.utterances)})

    shutil.rmtree(work / "out", ignore_errors=True)
    score = [_ASRTUNE, "score", work / "ref", work / "base", "--lang", lang, "--json"]
    files = ["-r", work / "out/ref.trn", "trn", "-h", work / "out/hyp.trn", "trn"]
    commands = {
        "score": score,
        "score_out": [*score, "--out", work / "out"],
        "compare": [
            _ASRTUNE,
            "compare",
            work / "base",
            work / "tuned",
            "--ref",
            work / "ref",
            "--lang",
            lang,
        ],
        "sclite": ["sctk", "sclite", *files, "-i", "rm", "-s", "-o", "rsum", "stdout"],
    }
    for name, command in commands.items():
        seconds, peak = timed(command, work / f"{name}.log")
        print(f"{name}: {seconds:.1f} s, {peak / 1e9:.2f} GB", flush=True)
    ours = json.loads((work / "score.log").read_bytes())
    errors = sum(ours[kind] for kind in ("substitutions", "deletions", "insertions"))
    theirs = re.findall(r"\d+", re.findall(r"\| Sum +\|.*", (work / "sclite.log").read_text())[0])[
        6
    ]
    print(f"errors: {errors}; sclite: {theirs}")


if __name__ == "__main__":
    main()
