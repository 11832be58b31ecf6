"""What is drawn anew for each window: its spelling, and which of its times are taught."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from asrtune.models.owsm.family import Owsm
from asrtune.models.whisper.family import Whisper
from asrtune.models.window import TrainSegment, Window
from helpers import DEMO

TEXTS = [row["text"] for row in DEMO.values()]


@pytest.fixture(scope="module")
def whisper(tiny):
    return Whisper().load_target_encoder(tiny, {})


@pytest.fixture(scope="module")
def owsm(small_owsm):
    return Owsm().load_target_encoder(small_owsm("v3.1"), {})


def window(text, **settings):
    return Window(None, (TrainSegment(text, 0, 1),), "it", **settings)


@given(st.one_of(st.sampled_from(TEXTS), st.text(max_size=30)), st.floats(0, 1), st.integers(0, 99))
def test_bpe_dropout_keeps_the_text_and_follows_the_seed(whisper, text, dropout, seed):
    plain, drawn = window(text), window(text, bpe_dropout=dropout, seed=seed)
    tokens = whisper.labels(drawn).tokens
    assert whisper.text(tokens) == whisper.text(whisper.labels(plain).tokens)
    assert tokens == whisper.labels(drawn).tokens and len(tokens) <= 448
    assert tokens[4] != 220 or whisper.labels(plain).tokens[4] == 220


def test_a_lone_language_that_the_model_knows_is_not_taught_as_the_answer_to_all(whisper):
    assert 1 in whisper.labels(window("ciao")).targets
    assert 1 not in whisper.labels(window("ciao", is_only_language=True)).targets
    new = window("ciao", is_only_language=True)._replace(lang="fur")
    assert 1 in whisper.labels(new).targets


def test_bpe_dropout_lengthens_texts_about_as_the_tokenizers_own_does(whisper, tiny):
    stock, rng = Tokenizer.from_file(str(tiny / "tokenizer.json")), Random(0)
    stock.model.dropout = 0.2
    plain = [token for text in TEXTS for token in whisper.encode(text)]
    theirs = sum(len(stock.encode(f" {text}", add_special_tokens=False).ids) for text in TEXTS)
    ours = len(list(whisper.splitter.split(plain, 0.2, rng)))
    assert ours > 1.1 * len(plain) and ours == pytest.approx(theirs, rel=0.15)


def test_a_text_with_no_room_to_spare_is_spelt_as_usual(whisper):
    text = " ".join(["che"] * 442)
    assert whisper.labels(window(text, bpe_dropout=0.5)) == whisper.labels(window(text))


def test_owsm_respells_for_its_decoder_alone(owsm, owsm_clips):
    plain = window(" ".join(TEXTS[:8]))
    drawn = plain._replace(bpe_dropout=0.9)
    usual, respelt = (owsm.labels(w).tokens for w in (plain, drawn))
    assert len(respelt) > len(usual) and owsm.text(respelt) == owsm.text(usual)
    assert owsm.spoken(drawn, for_ctc=True) == owsm.spoken(plain, for_ctc=True)


def test_after_a_false_start_on_no_speech_only_the_end_is_taught(whisper):
    labels = whisper.labels(Window(None, (), "it", false_start="uno " * 9))
    assert whisper.text(labels.tokens) == " ".join(["uno"] * 6)
    assert labels.targets == {1: 50362} | dict.fromkeys(range(4, 11), 50257)


def test_owsm_writes_one_empty_segment_for_no_speech(owsm):
    labels = owsm.labels(Window(None, (), "it", timestamps=True))
    assert labels.tokens[3:] == [owsm.times[0], owsm.times[-1], owsm.specials.end]
    assert labels.targets == dict(list(enumerate(labels.tokens))[1:])


@pytest.mark.parametrize("family", ["whisper", "owsm"])
def test_a_time_in_doubt_is_fed_but_not_taught(request, family):
    target_encoder = request.getfixturevalue(family)
    segments = (
        TrainSegment("uno", 0, 1, sure=(True, False)),
        TrainSegment("due", 0.9, 3, sure=(False, True)),
    )
    labels = target_encoder.labels(Window(None, segments, "it", timestamps=True))
    first, step = target_encoder.specials.first_time, target_encoder.time_step_seconds
    stamps = [
        n for n, token in enumerate(labels.tokens) if 0 <= token - first <= 3 / step and n > 2
    ]
    assert [(labels.tokens[n] - first) * step for n in stamps] == pytest.approx([0, 1, 1, 3])
    assert [n in labels.targets for n in stamps] == [True, False, False, True]
