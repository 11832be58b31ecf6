"""Intervals that respect speakers, the metric that decides, and doubtful references."""

from dataclasses import replace

import numpy as np
import pytest

from asrtune.scoring import bootstrap
from asrtune.scoring.error_rate import score
from asrtune.scoring.evaluation import References, evaluate
from asrtune.scoring.normalisers import BASIC
from asrtune.scoring.summary import Systems, short_labels, summary

SYSTEMS = Systems({"old": "old", "new": "new"}, "It")


def told(said, old, new, speakers=None, lang="en", new_languages=None):
    ids = list(map(str, range(len(said))))
    said, old, new, speakers = (
        dict(zip(ids, x or (), strict=False)) for x in (said, old, new, speakers)
    )
    references = References(said, dict.fromkeys(ids, lang), speakers)
    scores = evaluate(references, {"old": old, "new": new}, BASIC, new_languages=new_languages)
    return scores, summary("test", scores, SYSTEMS)


def test_six_speakers_who_gain_and_four_who_lose_prove_nothing():
    gains = [n // 100 < 6 for n in range(1000)]
    texts = (
        ["a b"] * 1000,
        *(["a x" if g == side else "a b" for g in gains] for side in (True, False)),
    )
    assert told(*texts)[0]["gain"]["verdict"] == "better"
    scores, text = told(*texts, [f"s{n // 100}" for n in range(1000)])
    assert (
        scores["gain"]["verdict"] == "unclear" and "whole speakers, of which there are 10" in text
    )


def test_one_voice_is_said_to_be_one_voice():
    text = told(["a b"] * 30, ["a x"] * 30, ["a b"] * 30, ["anna"] * 30)[1]
    assert "It is better" in text and "speaks for that voice only" in text


@pytest.mark.parametrize(("speakers", "clips"), [(5, 40), (10, 200), (20, 50)])
def test_a_95_percent_interval_covers_the_true_gain_about_that_often(speakers, clips, monkeypatch):
    """The true gain is 0, and a speaker's own gain varies by 3 points."""
    monkeypatch.setattr(bootstrap, "_RESAMPLES", 400)
    rng, ids = np.random.default_rng(0), list(map(str, range(speakers * clips)))
    clean = score(*[dict.fromkeys(ids, "a " * 10)] * 2, "en")
    groups = bootstrap.group_numbers(clean, {key: str(int(key) // clips) for key in ids})

    def system(rates):
        counts = clean.counts.copy()
        counts[:, 1] = rng.binomial(10, np.repeat(rates, clips))
        return replace(clean, counts=counts)

    covered = {"speakers": 0, "clips": 0}
    for _ in range(trials := 300):
        pair = system(np.full(speakers, 0.2)), system(rng.normal(0.2, 0.03, speakers))
        for unit, drawn in (("speakers", groups), ("clips", None)):
            covered[unit] += bootstrap.paired_gain(*pair, "wer", drawn).verdict == "unclear"
    assert 0.92 <= covered["speakers"] / trials <= 0.98 and covered["clips"] / trials < 0.85


def test_characters_decide_in_a_language_that_is_new_to_the_model():
    texts = ["abcdef"] * 20, ["x"] * 20, ["abcdex"] * 20
    for known in (None, ["en"]):
        scores, text = told(*texts, new_languages=known)
        assert scores["gain"]["verdict"] == "better" and "\nIt is better: CER 100.0 to 16.7" in text
        assert "By words: No clear difference" in text
    text = told(*texts, new_languages=[])[1]  # as validation has settled it
    assert "\nNo clear difference: WER" in text and "By characters: It is better" in text


def test_the_part_of_a_gain_that_is_style_is_named_and_not_counted():
    scores, text = told(["Premere uno."] * 20, ["premere 1"] * 20, ["Premere uno."] * 20, lang="it")
    assert (scores["gain"]["points"], scores["style_gain"]) == (0, 100)
    assert "100.0 are style alone" in text


def test_a_reference_that_both_systems_contradict_alike_is_listed_and_still_counts():
    said = ["the cat sat on the mat", "press one for sales", "good morning to you all"]
    old = ["please hold the line", "dress won four sails", "good morning to you all"]
    new = ["please hold the line", "less none or tales of old", "good morning to you all"]
    scores, text = told(said, old, new)
    assert scores["doubtful"] == ["0"] and scores["new"]["words"] == 15
    assert "Doubtful references, where both agree on another text: 1 of 3" in text


def test_long_labels_are_short_and_still_differ():
    labels = short_labels(["a" * 60 + middle + "a" * 60 for middle in "xy"] + ["anna"])
    assert len(set(labels.values())) == 3 and max(map(len, labels.values())) <= 40
    assert labels["anna"] == "anna"
