import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from asrtune.corpus.kaldi import kaldi_ids
from asrtune.corpus.split import hold_out
from asrtune.files import digest

names = st.text(st.sampled_from(list("13_2- !é")), min_size=1, max_size=4)


def clips(count, speaker=lambda n: None, sentence=str, recording=str, passage=None):
    return [
        {"audio": n, "recording": recording(n), "passage": (passage or recording)(n)}
        | {"speaker": speaker(n), "sentence": sentence(n)}
        for n in range(count)
    ]


def split(corpus, earlier=None, seed=0, parts=1):
    """By each clip's audio."""
    traits = {
        trait: np.array(
            [0 if c[trait] is None else int(digest(c[trait]), 16) for c in corpus], np.uint64
        ).view(np.int64)
        for trait in corpus[0]
    }
    splits = np.array(["train"] * len(corpus), object)
    before = np.array([(earlier or {}).get(c["audio"], "") for c in corpus], object)
    for name in ("test", "valid"):
        hold_out(name, splits, np.array_split(np.arange(len(corpus)), parts), before, traits, seed)
    return {c["audio"]: name for c, name in zip(corpus, splits, strict=True)}


def shared(corpus, splits, trait, name="test"):
    inside, outside = (
        {c[trait] for c in corpus if (splits[c["audio"]] == name) == side} for side in (True, False)
    )
    assert inside
    return inside & outside


def readers(count):
    return clips(count, lambda n: f"s{n % 20}", lambda n: f"t{n // 20}")


def two_voices(count):
    return clips(
        count, lambda n: f"s{n % 2}" if n % 5 else f"minor{n // 40}", lambda n: f"t{n % 150}"
    )


def test_many_speakers_are_kept_apart_even_if_they_read_the_same_sentences():
    splits = split(corpus := readers(400))
    assert not shared(corpus, splits, "speaker") and not shared(corpus, splits, "speaker", "valid")
    assert list(splits.values()).count("test") == 40


def test_a_corpus_of_two_main_voices_is_split_by_sentence():
    splits = split(corpus := two_voices(400))
    assert not shared(corpus, splits, "sentence") and shared(corpus, splits, "speaker")


def test_of_four_speakers_one_is_tested_and_three_are_trained_on():
    splits = split(corpus := clips(400, lambda n: f"s{n % 4}"))
    assert not shared(corpus, splits, "speaker")
    assert len({c["speaker"] for c in corpus if splits[c["audio"]] == "train"}) == 3


def test_recordings_outrank_speakers():
    corpus = clips(600, lambda n: f"s{n % 30}", recording=lambda n: n // 60)
    assert not shared(corpus, split(corpus), "recording")


def test_one_recording_is_split_by_passage():
    corpus = clips(400, recording=lambda n: "only", passage=lambda n: n // 10)
    assert not shared(corpus, split(corpus), "passage")


def test_each_part_of_a_corpus_is_in_each_set():
    splits = split(clips(200), parts=2)
    for half in (range(100), range(100, 200)):
        assert [splits[n] for n in half].count("test") == 10


def test_the_seed_draws_another_split():
    assert split(readers(400)) == split(readers(400)) != split(readers(400), seed=1)


@given(st.integers(3, 300), st.integers(1, 30), st.integers(0, 9))
def test_every_split_gets_clips_whatever_their_order(count, speakers, seed):
    corpus = clips(count, lambda n: f"s{n % speakers}")
    splits = split(corpus, seed=seed)
    assert set(splits.values()) == {"train", "valid", "test"}
    random.Random(seed).shuffle(corpus)
    assert split(corpus, seed=seed) == splits


@given(st.integers(3, 150), st.integers(1, 300), st.tuples(*[st.integers(1, 60)] * 3))
def test_added_rows_move_no_old_one(old, added, kinds):
    corpus = clips(
        old + added, lambda n: n % kinds[0], lambda n: n % kinds[1], lambda n: n // kinds[2]
    )
    before = split(corpus[:old])
    assert split(corpus, before).items() >= before.items()


def test_added_rows_stay_as_far_apart_as_the_old_ones():
    for make, trait in ((readers, "speaker"), (two_voices, "sentence")):
        splits = split(corpus := make(1000), split(corpus[:400]))
        assert not shared(corpus, splits, trait)
        assert list(splits.values()).count("test") > 60


@given(st.lists(st.tuples(names, st.just("") | names), min_size=1, max_size=12))
def test_ids_are_unique_and_sort_as_their_speakers_do(rows):
    ids = sorted(zip(*kaldi_ids(*zip(*rows, strict=True)), strict=True))
    assert len({key for key, _ in ids}) == len(rows)
    assert [speaker for _, speaker in ids] == sorted(speaker for _, speaker in ids)
    assert not any(" " in key + speaker for key, speaker in ids)


def test_ids_that_suit_kaldi_stay_as_typed():
    assert kaldi_ids(["007", "b-1"], ["a", "b"]) == (["007", "b-1"], ["a", "b"])
    assert kaldi_ids(["1_2", "1_4", "13_1"], ["1", "1", "13"])[0] == ["1-1_2", "1-1_4", "13-13_1"]
