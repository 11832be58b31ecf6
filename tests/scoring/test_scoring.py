import random

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtune.scoring.alignment import align, confusions
from asrtune.scoring.bootstrap import interval, paired_gain
from asrtune.scoring.error_rate import score
from asrtune.scoring.evaluation import References, evaluate
from asrtune.scoring.markdown import markdown
from asrtune.scoring.normalise import normalise
from asrtune.scoring.normalisers import BASIC, load_normaliser
from asrtune.scoring.summary import Systems, summary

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
    assert rates("안녕 하세요", "안녕 하세요", "ko")["metric"] == "cer"


def test_a_missing_hypothesis_is_deletions_and_an_empty_reference_has_insertions():
    result = score({"a": "no no no", "b": ""}, {"b": "x y"}, "en").as_dict()
    assert result.items() >= {"words": 3, "deletions": 3, "insertions": 2, "missing": ["a"]}.items()


@given(st.lists(st.tuples(sentences.filter(bool), sentences), min_size=1, max_size=5))
def test_rates_equal_jiwers(pairs):
    references, hypotheses = map(list, zip(*pairs, strict=True))
    total = score(dict(enumerate(references)), dict(enumerate(hypotheses)), "it").total
    assert total.rate("wer") == pytest.approx(100 * jiwer.wer(references, hypotheses))
    assert total.rate("cer") == pytest.approx(100 * jiwer.cer(references, hypotheses))


@given(sentences, sentences)
def test_an_alignment_holds_both_texts_and_the_errors_that_were_counted(reference, hypothesis):
    result = score({"u": reference}, {"u": hypothesis}, "it")
    columns = align(reference.split(), hypothesis.split())
    assert [said for said, _ in columns if said] == reference.split()
    assert [heard for _, heard in columns if heard] == hypothesis.split()
    found = confusions(result)
    assert [sum(entry[-1] for entry in listed) for listed in found.values()] == [*result.total[1:4]]


def test_the_bootstrap_tells_a_gain_from_noise():
    def system(wrong, size=100):
        texts = {n: "a x" if n in wrong else "a b" for n in range(size)}
        return score(dict.fromkeys(texts, "a b"), texts, "en")

    gain = paired_gain(system(range(40)), system(range(10)), "wer")
    assert (gain.points, gain.verdict) == (15, "better")
    assert 9 < gain.low < 15 < gain.high < 21
    assert paired_gain(system(range(10)), system(range(40)), "wer").verdict == "worse"
    assert paired_gain(system(range(20)), system(range(50, 68)), "wer").verdict == "unclear"
    assert paired_gain(system(range(2), size=2), system([], size=2), "wer").verdict == "unclear"


def test_the_interval_is_that_of_a_plain_bootstrap():
    rng = random.Random(0)
    texts = [{n: " ".join(rng.choices("abc", k=1 + n % 9)) for n in range(300)} for _ in "rh"]
    result = score(*texts, "en")
    errors, lengths = result.errors_and_lengths("wer")
    draws = np.random.default_rng(1).integers(300, size=(5000, 300))
    plain = np.percentile(100 * errors[draws].sum(1) / lengths[draws].sum(1), [2.5, 97.5])
    assert interval(result, "wer") == pytest.approx(plain, abs=0.3)


def test_each_utterance_is_scored_in_its_own_language():
    langs = {"a": "tr", "b": "en", "c": "zh"}
    references = References({"a": "IRMAK", "b": "IRIS blue", "c": "你好吗"}, langs)
    hypotheses = {"a": "ırmak", "b": "iris blue", "c": "你 好"}
    result = evaluate(references, {"x": hypotheses}, BASIC)["x"]
    rates = {
        lang: (row["metric"], row[row["metric"]]) for lang, row in result["by"]["language"].items()
    }
    assert rates == {
        "tr": ("wer", 0),
        "en": ("wer", 0),
        "zh": ("cer", pytest.approx(100 / 3, abs=1e-3)),
    }
    assert (result["metric"], result["words"], result["deletions"]) == ("wer", 6, 1)


def test_whispers_english_normaliser_touches_only_english():
    normaliser = load_normaliser("whisper_english")
    assert (
        normaliser.apply("Mr. Grey won’t colour twenty-one", "en")
        == "mister gray will not color 21"
    )
    assert normaliser.apply("किताब (एक)", "hi") == "किताब एक"


@pytest.fixture
def evaluated(tmp_path):
    ids = [f"u{n}" for n in range(40)]
    references = References(
        texts=dict.fromkeys(ids, "No, no ><cat|"),
        langs=dict.fromkeys(ids, "en"),
        speakers={key: "[a](x)" if n < 30 else "b" for n, key in enumerate(ids)},
        seconds={key: n + 0.5 for n, key in enumerate(ids)},
    )
    old = dict.fromkeys(ids, "no ><hat|")
    new = dict.fromkeys(ids[:30], "no no ><cat|") | dict.fromkeys(ids[30:], "no ><hat|")
    return evaluate(references, {"old": old, "new": new}, BASIC, ids[:30], {"old": tmp_path})


def test_raw_scores_groups_and_confusions(evaluated):
    new = evaluated["new"]
    assert (new["wer"], new["raw"]["wer"]) == pytest.approx(
        (100 * 20 / 120, 100 * 50 / 120), abs=1e-3
    )
    assert [round(row["wer"]) for row in new["by"]["speaker"].values()] == [0, 67]
    assert [row["utterances"] for row in new["by"]["duration"].values()] == [2, 3, 5, 10, 10, 10]
    assert new["confusions"] == {
        "substitutions": [["><cat|", "><hat|", 10]],
        "deletions": [["no", 10]],
        "insertions": [],
    }


def test_a_gain_on_trained_sentences_alone_is_shown_for_what_it_is(evaluated):
    text = summary("test", evaluated, Systems({"old": "old", "new": "new"}, "The new one"))
    assert "The new one is better: WER 66.7 to 16.7 (-75%). That is more than noise" in text
    assert "On unseen sentences (10 utterances, 30 words): No clear difference" in text


def test_alignments_are_written_and_the_users_text_stays_text(evaluated, tmp_path):
    assert (tmp_path / "alignment.txt").read_text().splitlines()[:4] == [
        "id:  u0",
        "REF: no no ><cat|",
        "HYP: no ** ><hat|",
        "        D  S",
    ]
    page = markdown("t", [], {"test": evaluated}, Systems({"old": "old", "new": "new"}))
    assert r"|\[a\](x)|30|" in page and r"|\>\<cat\| → \>\<hat\| (40)|" in page
