import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pysubs2
import pytest
import soundfile
import torch

from asrtune.config import AugmentConfig, DecodeConfig
from asrtune.corpus.audio import to_wave
from asrtune.corpus.kaldi import read_values, write_values
from asrtune.corpus.media import decode
from asrtune.decoding.device import place
from asrtune.decoding.torch_runtime import TorchRuntime
from asrtune.experiment import candidates
from asrtune.experiment.options import configure
from asrtune.files import file_digest
from asrtune.progress import Meter
from asrtune.recipe import as_pairs
from asrtune.scoring.error_rate import score
from asrtune.scoring.normalise import normalise
from asrtune.stages import preflight
from asrtune.stages.__main__ import advance
from asrtune.training.examples import Examples
from asrtune.training.sampler import WindowSampler
from asrtune.training.schedule import Schedule

ROOT = Path(__file__).resolve().parents[1]
CORPUS = ROOT / "egs/demo/corpus"
TINY = "openai/whisper-tiny"
GREEDY = DecodeConfig()
STAGES = ("prepare", "stats", "train", "decode", "score")
PRETEND_GPU = {
    "PYTHONPATH": f"{ROOT}/tests/gpu/pretend:{ROOT}/local",
    "CUDA_VISIBLE_DEVICES": "0",
    "HF_HUB_OFFLINE": "1",
}

with open(CORPUS / "metadata.csv", encoding="utf-8", newline="") as _file:
    DEMO = {Path(row["audio"]).stem: row for row in csv.DictReader(_file)}
SENTENCES = [name for name, row in DEMO.items() if 15 < len(row["text"]) < 45]


def audio_path(name):
    return CORPUS / DEMO[name]["audio"]


def speech(name):
    """Of a demo clip, or of a file."""
    return to_wave(samples_of(name if isinstance(name, Path) else audio_path(name)))


def samples_of(path, *channel):
    return np.concatenate(list(decode(path, *channel)))


def write_corpus(path, names, splits=None):
    """A table of demo clips."""
    with open(path, "w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["audio", "text", "split"])
        for name, split in zip(names, splits or [""] * len(names), strict=True):
            table.writerow([audio_path(name), DEMO[name]["text"], split])
    return path


def experiment(workdir, *overrides, stage=1, **options):
    pairs = as_pairs({"workdir": workdir, "ngpu": 0, **options})
    return configure(ROOT, pairs + [f"set={override}" for override in overrides], stage)


def run_stages(chosen, *names):
    """What run.sh does, in this process. Returns the stages that had work to do."""
    worked, plan = [], [(name, name) for name in names]
    preflight.check(chosen, 1 if names[0] in ("fetch", "prepare") else 2)
    chosen.logs.mkdir(parents=True, exist_ok=True)
    due = advance(chosen, -1, plan)
    while due:
        place, name, jobs = due
        for job in range(1, jobs + 1):
            import_module(f"asrtune.stages.{name}").work(chosen, job)
        worked.append(name)
        due = advance(chosen, place, plan)
    return worked


def evaluated(workdir, *models, **options):
    """What `asrtune evaluate` does, in this process."""
    options = {"workdir": workdir, "lang": "it", "ngpu": 0, "model": list(models), **options}
    run_stages(chosen := candidates.configure(as_pairs(options)), "prepare", "evaluate")
    return read_json(chosen.folder / "results.json")


@contextmanager
def dying_while_saving(step):
    """Within this, training is interrupted half-way through that step's checkpoint."""
    save = torch.save

    def save_or_die(value, path):
        if f"{step:07}" in str(path):
            raise KeyboardInterrupt
        save(value, path)

    with patch("torch.save", save_or_die), pytest.raises(KeyboardInterrupt):
        yield


def write_recording(path, parts):
    """A part is seconds of faint noise, a demo clip's name, or that name and its subtitle.

    Returns the audio, and the subtitled cues. Each part lasts whole milliseconds.
    """
    rng, audio, cues = np.random.default_rng(0), np.zeros(0, np.float32), []
    for part in parts:
        if isinstance(part, str | tuple):
            name, text = part if isinstance(part, tuple) else (part, DEMO[part]["text"])
            wave = speech(name)[: len(speech(name)) // 16 * 16]
            cues += [(len(audio) // 16, (len(audio) + len(wave)) // 16, text)] * bool(text)
        else:
            wave = to_wave(rng.integers(-60, 60, round(part * 1000) * 16).astype(np.int16))
        audio = np.concatenate([audio, wave])
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path.with_suffix(".flac"), (audio * 32768).astype(np.int16), 16000)
    subtitles = pysubs2.SSAFile()
    subtitles.events = [pysubs2.SSAEvent(*cue) for cue in cues]
    subtitles.save(str(path.with_suffix(".srt")))
    return audio, [(text, start / 1000, end / 1000) for start, end, text in cues]


def prepare(workdir, **options):
    chosen = experiment(workdir, **{"lang": "it", "model": TINY, **options})
    run_stages(chosen, "prepare")
    return chosen


def rejected(chosen):
    rows = (chosen.data / "rejected.tsv").read_text().splitlines()[1:]
    return [(int(line), reason) for _, line, reason in (row.split("\t") for row in rows)]


def tables(chosen, *names):
    """By split and name."""
    folders = sorted(p for p in chosen.data.iterdir() if (p / "text").exists())
    return {(f.name, name): read_values(f / name) for f in folders for name in names}


def decode_long(model, audio):
    """As stage 4 decodes a clip that is longer than the model's window."""
    clip = SimpleNamespace(id="u", seconds=len(audio) / 16000, lang="it", load=lambda: audio)
    assert clip.seconds > model.target_encoder.window_seconds
    runtime = TorchRuntime(model, place(False, "fp32"), GREEDY)
    return runtime.decode_utterances([clip], "full", Meter("long", 1))["u"]


def digests(chosen, name):
    return {u.audio_digest for u in chosen.utterances(name)}


def edit_text(path, changes):
    """None deletes a line."""
    write_values(path, {k: v for k, v in (read_values(path) | changes).items() if v is not None})


def snapshot(folder):
    """Everything in it, with the digest of each file."""
    return {p.relative_to(folder): p.is_file() and file_digest(p) for p in folder.rglob("*")}


def sampler(examples, target_encoder, config, steps_per_epoch):
    schedule = Schedule(steps_per_epoch, steps_per_epoch, 1, 0, "linear", AugmentConfig())
    return WindowSampler(Examples.of(examples), target_encoder, config, schedule)


def epoch(sampler, number):
    return [sampler.step(number, n) for n in range(sampler.schedule.steps_per_epoch)]


def call(cwd, *command, **environment):
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )


def copy_recipe(folder):
    ignored = shutil.ignore_patterns(".*", "data", "dump", "exp", "tests", "__pycache__")
    return shutil.copytree(ROOT, folder, ignore=ignored)


def run_sh(cwd, *options, root=ROOT, **environment):
    return call(cwd, root / "run.sh", *options, **environment)


def asrtune(cwd, *arguments):
    return call(cwd, Path(sys.executable).with_name("asrtune"), *arguments)


def need(program, package):
    """Its path. Outside CI, a test is skipped without it."""
    if not (path := shutil.which(program)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the package {package}")
    return path


def exported_as_trained(chosen, name):
    """Whether the export's own runtime wrote just what the model did in training."""
    folder = chosen.folder / "export/checks" / name
    trained, exported = (read_values(folder / f"{side}.txt") for side in ("trained", "exported"))
    return any(trained.values()) and trained == {k: normalise(t, "it") for k, t in exported.items()}


def card_prints(export, clip, scratch):
    """What the code on an export's card prints for a clip, in a copy of its folder."""
    code = re.search(r"```python\n(.*)```", (export / "README.md").read_text(), re.S)[1]
    with chdir(shutil.copytree(export, scratch)), redirect_stdout(io.StringIO()) as printed:
        soundfile.write("speech.wav", clip.load(), 16000)
        exec(code, {})
    return printed.getvalue().splitlines()[-1]


def card_writes_as_trained(chosen, name, scratch):
    (scratch / "base").parent.mkdir(parents=True)
    (scratch / "base").symlink_to(chosen.source.folder)
    clip = chosen.utterances("valid")[0]
    printed = card_prints(chosen.folder / "export" / name, clip, scratch / name)
    trained = read_values(chosen.folder / "valid.txt")[clip.id]
    return score({"": trained}, {"": printed}, "it").total.character_errors == 0


def sclite(folder):
    """The words and the errors that NIST's scorer finds in the trn files of `folder`."""
    need("sctk", "sctk")
    files = ["-r", "ref.trn", "trn", "-h", "hyp.trn", "trn"]
    report = call(folder, "sctk", "sclite", *files, "-i", "rm", "-s", "-o", "rsum", "stdout").stdout
    counts = re.findall(r"\d+", re.search(r"\| Sum +\|.*", report)[0])
    return int(counts[1]), int(counts[6])


def read_json(path):
    return json.loads(Path(path).read_bytes())


def wait_for(condition):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)
