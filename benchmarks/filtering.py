"""How many of the cues that subtitled_corpus.py corrupted a filter removed, and how many others."""

import argparse
import json
from collections import Counter
from pathlib import Path

from asrtune.corpus.kaldi import read_values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", type=Path, help="faults.json")
    parser.add_argument("text", type=Path, help="data/train/text")
    parser.add_argument("filtered", type=Path, nargs="+", help="exp/TAG/stats/filtered*")
    args = parser.parse_args()

    faults = json.loads(args.faults.read_bytes())
    kinds = {key: faults.get(key, "clean") for key in read_values(args.text)}
    totals = Counter(kinds.values())
    totals["corrupted"] = len(kinds) - totals["clean"]
    for path in args.filtered:
        removed = Counter(kinds[key] for key in read_values(path))
        removed["corrupted"] = removed.total() - removed["clean"]
        print(f"{path.name} removes:")
        for kind, total in sorted(totals.items()):
            print(f"  {kind}: {removed[kind]} of {total} ({removed[kind] / total:.1%})")


if __name__ == "__main__":
    main()
