"""`asrtune score` and `asrtune compare`, on files."""

import json
import random

import pytest

from asrtune.corpus.kaldi import write_values
from helpers import asrtune, sclite


def test_score(tmp_path):
    (tmp_path / "ref").write_text("a One two.\r\n\r\nb\tthree\r\nc\r\n", encoding="utf-8-sig")
    (tmp_path / "hyp").write_text("a one too\nc oh\nd stray\n", encoding="utf-16")
    result = asrtune(tmp_path, "score", "ref", "hyp", "--lang", "eng", "--json")
    expected = {"words": 3, "substitutions": 1, "deletions": 1, "insertions": 1, "wer": 100}
    assert json.loads(result.stdout).items() >= (expected | {"normaliser": "asrtune-2"}).items()
    assert "counted as deleted: b" in result.stderr and "without a reference: d" in result.stderr
    assert asrtune(tmp_path, "score", "ref", "hyp", "--lang", "en").stdout.startswith("WER 100.00")


def test_errors_are_never_above_sclites(tmp_path):
    """Few words, so that alignments tie often, and among them those that are syntax to sclite."""
    rng, words = random.Random(0), ["a", "b", "c", "@", "è", "你", "%", "#", "x+y"]
    for name in ("ref", "hyp"):
        texts = {f"U({n})": " ".join(rng.choices(words, k=rng.randrange(9))) for n in range(500)}
        write_values(tmp_path / name, texts)
    options = ["--lang", "en", "--json", "--out", "out"]
    ours = json.loads(asrtune(tmp_path, "score", "ref", "hyp", *options).stdout)
    count, errors = sclite(tmp_path / "out")
    assert ours["words"] == count
    assert 0.97 * errors < ours["substitutions"] + ours["deletions"] + ours["insertions"] <= errors


def test_compare_on_files(tmp_path):
    for name, wrong in (("ref", 0), ("old", 30), ("new", 5)):
        write_values(tmp_path / name, {f"u{n}": "a x" if n < wrong else "a b" for n in range(50)})
    result = asrtune(
        tmp_path, "compare", "old", "new", "--ref", "ref", "--lang", "en", "--out", "o"
    )
    assert "new is better: WER 30.0 to 5.0" in result.stdout
    assert "|b → x (5)|" in (tmp_path / "o/RESULTS.md").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score ref gone --lang en", "gone"),
        ("score empty ref --lang en", "empty has no transcripts"),
        ("score twice ref --lang en", "line 2: the id a is already on line 1"),
        ("score ref ref --lang english", "not an ISO 639"),
        ("score ref ref --lang sv --normaliser whisper_english", "is for English, not sv"),
        ("score ref ref --lang en --out .", "is not empty"),
        ("compare ref ref", "add --ref"),
        ("compare a b", "exp/a has no results.json"),
    ],
)
def test_a_mistake_is_named(tmp_path, command, message):
    for name, content in {"ref": "a x\n", "empty": "", "twice": "a x\na y\n"}.items():
        (tmp_path / name).write_text(content)
    result = asrtune(tmp_path, *command.split())
    assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr
