import json
import subprocess
import sys

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtune.scoring.bootstrap import paired_gain
from asrtune.scoring.counts import score
from asrtune.scoring.normalise import normalise

sentences = st.lists(st.sampled_from(["no", "sì", "a", "casa", "case"]), max_size=9).map(" ".join)


def rates(reference, hypothesis, lang="en"):
    return score({"u": reference}, {"u": hypothesis}, lang).as_dict()


@pytest.mark.parametrize(
    ("text", "lang", "expected"),
    [
        ("Hello, World!", "en", "hello world"),
        ("L’utente 'e' qui", "it", "l'utente e qui"),
        ("keep (this) and [that]", "en", "keep this and that"),
        ("1,5 - 20? 7%", "en", "1 5 20 7%"),
        ("IŞIK İÇİN", "tr", "ışık için"),
        ("cafe\u0301\u00a0\u200fnoir", "fr", "café noir"),
        ("می\u200cروم", "fa", "می\u200cروم"),
    ],
)
def test_normalising(text, lang, expected):
    assert normalise(text, lang) == expected


@given(st.text())
def test_normalising_twice_changes_nothing(text):
    assert normalise(normalise(text, "en"), "en") == normalise(text, "en")


def test_vowel_signs_count():
    result = rates("किताब", "कुतुब", "hi")
    assert (result["wer"], result["cer"]) == (100, 40)


def test_unspaced_scripts_are_judged_by_characters_without_spaces():
    assert rates("你好", "你 好", "zh").items() >= {"metric": "cer", "cer": 0, "wer": 0}.items()
    assert rates("ありがとう", "ありがと", "ja")["cer"] == 20
    assert rates("안녕 하세요", "안녕 하세요", "ko")["metric"] == "wer"


def test_a_missing_hypothesis_is_deletions_and_an_empty_reference_has_insertions():
    result = score({"a": "no no no", "b": ""}, {"b": "x y"}, "en").as_dict()
    assert result.items() >= {"words": 3, "deletions": 3, "insertions": 2, "missing": ["a"]}.items()


@given(st.lists(st.tuples(sentences.filter(bool), sentences), min_size=1, max_size=5))
def test_rates_equal_jiwers(pairs):
    references, hypotheses = map(list, zip(*pairs, strict=True))
    total = score(dict(enumerate(references)), dict(enumerate(hypotheses)), "it").total
    assert total.rate("wer") == pytest.approx(100 * jiwer.wer(references, hypotheses))
    assert total.rate("cer") == pytest.approx(100 * jiwer.cer(references, hypotheses))


def test_the_bootstrap_tells_a_gain_from_noise():
    def system(wrong, size=100):
        texts = {n: "a x" if n in wrong else "a b" for n in range(size)}
        return score(dict.fromkeys(texts, "a b"), texts, "en")

    gain = paired_gain(system(range(40)), system(range(10)))
    assert (gain.points, gain.verdict) == (15, "better")
    assert 9 < gain.low < 15 < gain.high < 21
    assert paired_gain(system(range(10)), system(range(40))).verdict == "worse"
    assert paired_gain(system(range(20)), system(range(50, 68))).verdict == "unclear"
    assert paired_gain(system(range(2), size=2), system([], size=2)).verdict == "unclear"


def test_the_score_command(tmp_path):
    (tmp_path / "ref").write_text("a One two.\r\nb three\r\n", encoding="utf-8-sig")
    (tmp_path / "hyp").write_text("a one too\n")
    command = [sys.executable, "-c", "from asrtune.cli import main; main()", "score", "ref", "hyp"]
    result = subprocess.run(
        [*command, "--lang", "eng", "--json"], cwd=tmp_path, capture_output=True, check=True
    )
    assert (
        json.loads(result.stdout).items()
        >= {"words": 3, "substitutions": 1, "deletions": 1}.items()
    )
    assert b"counted as deleted: b" in result.stderr
