"""The rules of docs/architecture.md on what may import what."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter

from asrtune.experiment.options import configure
from helpers import PRETEND_GPU, ROOT, STAGES, call, run_stages

PACKAGE = ROOT / "local/asrtune"
LAYERS = [
    {"commands"},
    {"stages"},
    {"experiment"},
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


def test_no_modules_import_each_other_even_late_or_for_types():
    def name_of(file):
        parts = file.relative_to(PACKAGE.parent).with_suffix("").parts
        return ".".join(parts).removesuffix(".__init__")

    files = {name_of(file): file for file in PACKAGE.rglob("*.py")}
    graph = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module in files:
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {member if member in files else node.module for member in members}
    assert len(list(TopologicalSorter(graph).static_order())) == len(files)


def test_only_the_work_of_training_and_decoding_imports_torch():
    stages = ["__main__", "fetch", "prepare", "stats", "train", "decode", "score"]
    modules = ["cli", "api", "jobs.__main__", "models.whisper.targets", "stages.export"]
    modules += [f"stages.{name}" for name in stages]
    code = f"import sys, asrtune.{', asrtune.'.join(modules)}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_stages_2_to_5_on_a_gpu_need_no_library_of_an_export_a_reader_or_the_detector(
    tmp_path, corpus, mini
):
    absent = ["ctranslate2", "faster_whisper", "onnxruntime", "silero_vad", "datasets", "pysubs2"]
    absent += ["python_calamine", "rustling", "av", "espnet2", "torchaudio"]
    options = [
        f"workdir={tmp_path}",
        f"data={corpus}",
        "lang=it",
        f"model={mini}",
        "max_eval_clips=1",
        "set=checks=no",
    ]
    options += ["set=max_steps=1", "set=micro_batch_seconds=30", "set=workers=0"]
    run_stages(configure(ROOT, options), "prepare")
    code = f"""
import importlib, pathlib, sys
sys.modules.update(dict.fromkeys({absent}))
from asrtune.experiment.options import configure
chosen = configure(pathlib.Path({str(ROOT)!r}), {options})
for name in {STAGES[1:]}:
    stage = importlib.import_module("asrtune.stages." + name)
    assert stage.begin(chosen) == 1
    stage.work(chosen, 1)
    stage.finish(chosen)
"""
    result = call(tmp_path, sys.executable, "-c", code, **PRETEND_GPU)
    assert result.returncode == 0, result.stderr
    assert "on cuda" in result.stdout and list(tmp_path.glob("exp/*/report.html"))
