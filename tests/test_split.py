import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtune.corpus.datadir import kaldi_ids
from asrtune.corpus.split import Traits, hold_out
from asrtune.errors import UserError

HELD = ["test", "valid"]
names = st.text(st.sampled_from(list("13_2- !é")), min_size=1, max_size=4)


def clips(count, speaker=lambda n: None, sentence=str, recording=str):
    return [Traits(f"audio{n}", recording(n), speaker(n), sentence(n)) for n in range(count)]


def is_kept_apart(corpus, trait):
    pairs = {(getattr(c, trait), s) for c, s in zip(corpus, hold_out(corpus, HELD), strict=True)}
    return len(pairs) == len({value for value, _ in pairs})


def test_many_speakers_are_kept_apart_even_if_they_read_the_same_sentences():
    assert is_kept_apart(clips(400, lambda n: f"s{n % 20}", lambda n: f"t{n // 20}"), "speaker")


def test_a_corpus_of_two_main_voices_is_split_by_sentence():
    corpus = clips(
        400, lambda n: f"s{n % 2}" if n < 320 else f"minor{n // 8}", lambda n: f"t{n // 3}"
    )
    assert is_kept_apart(corpus, "sentence")
    assert not is_kept_apart(corpus, "speaker")


def test_segments_of_a_recording_stay_together():
    assert is_kept_apart(clips(200, recording=lambda n: n // 10), "recording")


@given(st.integers(3, 300), st.integers(1, 30), st.integers(0, 9))
def test_every_split_gets_clips_whatever_their_order(count, speakers, seed):
    corpus = clips(count, lambda n: f"s{n % speakers}")
    splits = dict(zip(corpus, hold_out(corpus, HELD), strict=True))
    assert set(splits.values()) == {"train", *HELD}
    random.Random(seed).shuffle(corpus)
    assert dict(zip(corpus, hold_out(corpus, HELD), strict=True)) == splits


def test_too_few_clips_are_refused():
    with pytest.raises(UserError, match="too few"):
        hold_out(clips(2), HELD)


@given(st.lists(st.tuples(names, st.none() | names), min_size=1, max_size=12))
def test_ids_are_unique_and_sort_as_their_speakers_do(rows):
    ids = sorted(kaldi_ids(*zip(*rows, strict=True)))
    assert len({key for key, _ in ids}) == len(rows)
    assert [speaker for _, speaker in ids] == sorted(speaker for _, speaker in ids)
    assert not any(" " in key + speaker for key, speaker in ids)


def test_ids_that_suit_kaldi_stay_as_typed():
    assert kaldi_ids(["007", "b-1"], ["a", "b"]) == [("007", "a"), ("b-1", "b")]
