"""The forms of file that `asrtune score` and `compare` read."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtune.corpus.references import ReferenceFile
from asrtune.errors import UserError
from asrtune.scoring.error_rate import score

SAID = {"u1": "uno due tre", "u2": "quattro cinque", "u3": "sei sette otto"}
HEARD = {"u1": "nove due tre", "u2": "quattro cinque", "u3": "sei otto"}
WRITERS = {
    "kaldi.txt": lambda texts: [f"{key} {text}" for key, text in texts.items()],
    "sclite.trn": lambda texts: [f"{text} ({key})" for key, text in texts.items()],
    "words.ctm": lambda texts: [
        f"{key} 1 {n}.0 0.5 {word} 0.9"
        for key, text in texts.items()
        for n, word in reversed(list(enumerate(text.split())))
    ],
    "table.csv": lambda texts: ["My results", "", "ID;Text", *map(";".join, texts.items()), ";"],
    "paths.tsv": lambda texts: ["path\tsentence", *(f"c/{k}.mp3\t{t}" for k, t in texts.items())],
    "printed.txt": lambda texts: [f"my clips/{key}.wav\t{text}" for key, text in texts.items()],
    "printed.jsonl": lambda texts: [
        json.dumps({"file": f"/x/{key}.wav", "text": text}) for key, text in texts.items()
    ],
}


def counts(folder, references, hypotheses, form=None):
    """Each is a file's name and its lines. Returns the words and each kind of error."""
    paths = []
    for side, (name, lines) in {"ref": references, "hyp": hypotheses}.items():
        paths.append(folder / f"{side}-{name}")
        paths[-1].write_text("\r\n".join(lines) + "\r\n", encoding="utf-8-sig")
    file = ReferenceFile(paths[0], "it", form=form)
    return score(file.references.texts, file.hypotheses(paths[1]), "it").total[:4]


@pytest.mark.parametrize("first", WRITERS)
@pytest.mark.parametrize("second", WRITERS)
def test_any_two_forms_with_ids_give_one_score(tmp_path, first, second):
    files = (first, WRITERS[first](SAID)), (second, WRITERS[second](HEARD))
    assert counts(tmp_path, *files) == (8, 1, 1, 0)


@given(st.lists(st.lists(st.sampled_from(["a", "è", "(sì)", "x1"]), min_size=1), min_size=1))
def test_trn_and_kaldi_hold_the_same_words(sentences):
    texts = {f"u{n}": " ".join(words) for n, words in enumerate(sentences)}
    with tempfile.TemporaryDirectory() as folder:
        files = (
            ("a.trn", WRITERS["sclite.trn"](texts)),
            ("b.jsonl", WRITERS["printed.jsonl"](texts)),
        )
        assert counts(Path(folder), *files) == (sum(map(len, sentences)), 0, 0, 0)


def test_plain_lines_keep_their_first_words(tmp_path):
    said, heard = ["Uno, due tre", "quattro cinque", "sei"], ["nove due tre", "", "sei"]
    assert counts(tmp_path, ("r.txt", said), ("h.txt", heard)) == (6, 1, 2, 0)


def test_where_ids_are_in_doubt_the_user_is_asked(tmp_path):
    files = ("r.txt", list(SAID.values())), ("h.txt", list(HEARD.values()))
    with pytest.raises(UserError, match="'uno', may be its id or part of its text"):
        counts(tmp_path, *files)
    assert counts(tmp_path, *files, form="lines") == (8, 1, 1, 0)


@pytest.mark.parametrize(
    ("said", "heard", "message"),
    [
        (["u1 a", "u2 b"], ["v1 a", "v2 b"], "No id of"),
        (["A, b", "c"], ["uno due"], "has 2 lines of text"),
        (["A, b", "c"], ["u1 a b", "u2 c"], "has ids, and"),
    ],
)
def test_files_that_cannot_be_paired_are_refused(tmp_path, said, heard, message):
    with pytest.raises(UserError, match=message):
        counts(tmp_path, ("r.txt", said), ("h.txt", heard))


def test_a_folder_that_transcribe_wrote_is_read(tmp_path):
    (tmp_path / "ref").write_text("\n".join(WRITERS["kaldi.txt"](SAID)))
    (tmp_path / "out").mkdir()
    for key, text in HEARD.items():
        (tmp_path / f"out/{key}.txt").write_text(text)
    assert ReferenceFile(tmp_path / "ref", "it").hypotheses(tmp_path / "out") == HEARD


def test_a_terminals_colours_are_no_words(tmp_path):
    heard = [f"\x1b[32m{key}\x1b[0m {text}" for key, text in HEARD.items()]
    assert counts(tmp_path, ("r", WRITERS["kaldi.txt"](SAID)), ("h", heard)) == (8, 1, 1, 0)
