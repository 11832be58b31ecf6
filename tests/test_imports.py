"""The rules of docs/architecture.md on what may import what."""

import re
import subprocess
import sys

from helpers import ROOT

PACKAGE = ROOT / "local/asrtune"
LAYERS = [
    {"commands"},
    {"stages"},
    {"training", "quality", "export", "report"},
    {"decoding"},
    {"models"},
    {"corpus"},
    {"scoring", "jobs"},
]


def test_imports_run_one_way():
    depth = {name: number for number, names in enumerate(LAYERS) for name in names}
    assert depth.keys() == {file.parent.name for file in PACKAGE.glob("*/__init__.py")}
    for name in depth:
        for file in (PACKAGE / name).rglob("*.py"):
            used = set(re.findall(r"from asrtune\.(\w+)", file.read_text())) & depth.keys()
            assert not [other for other in used - {name} if depth[other] <= depth[name]], file


def test_only_the_work_of_training_and_decoding_imports_torch():
    stages = ["__main__", "options", "fetch", "prepare", "stats", "train", "decode", "score"]
    modules = ["cli", "api", "jobs.__main__", "models.whisper.labels", "stages.export"]
    modules += [f"stages.{name}" for name in stages]
    code = f"import sys, asrtune.{', asrtune.'.join(modules)}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
