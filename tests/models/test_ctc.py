"""CTC models against the stock library."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCTC, AutoProcessor, SeamlessM4TFeatureExtractor

from asrtune.config import LoraConfig, TrainConfig
from asrtune.corpus.datadir import Utterance
from asrtune.errors import UserError
from asrtune.models.ctc.family import Ctc
from asrtune.models.ctc.fbank import Fbank
from asrtune.models.ctc.forward import logits
from asrtune.models.ctc.head import nearest
from asrtune.models.ctc.network import extract
from asrtune.models.ctc.vocabulary import read_vocabulary
from asrtune.models.ctc_search import frames_needed
from asrtune.models.source import ModelSource
from asrtune.models.window import Masks, TrainSegment, Window
from asrtune.scoring.error_rate import score
from asrtune.training.weights import make_trainable
from ctc_models import HEADLESS, KINDS, WAV2VEC2
from helpers import DEMO, GREEDY, SENTENCES, decode_long, speech

ITALIAN = [DEMO[name]["text"] for name in SENTENCES]
RUSSIAN = ["Съешь же ещё этих мягких булок.", "Выпей чаю, да ещё этих булок!"] * 20


@pytest.fixture(scope="session")
def real():
    source = ModelSource.resolve(WAV2VEC2)
    source.fetch_weights()
    return source.folder


@pytest.fixture
def fitted(tmp_path):
    """A model with the vocabulary that stage 2 gives it for some texts."""

    def load(folder, texts=ITALIAN, lang="it", seconds=2.5, **conf):
        clips = [Utterance(str(n), text, "", "", seconds, lang, "") for n, text in enumerate(texts)]
        Ctc().fit_vocabulary(folder, conf, clips, tmp_path / "vocabulary")
        return Ctc().load_model(folder, conf, tmp_path / "vocabulary")

    return load


def window(name, samples=None, text=None):
    audio = speech(name)[:samples]
    return Window(audio, (TrainSegment(text or DEMO[name]["text"], 0, len(audio) / 16000),), "it")


@torch.no_grad()
@pytest.mark.parametrize("kind", KINDS)
def test_frames_are_exact_and_a_batch_gives_what_the_stock_model_gives_alone(
    small_ctc, fitted, kind, tmp_path
):
    model = fitted(small_ctc(kind))
    if kind in HEADLESS:
        model.network.lm_head.bias.zero_()  # or it would write only blanks
    model.save(tmp_path / "model", "it")
    stock, processor = (
        auto.from_pretrained(tmp_path / "model") for auto in (AutoModelForCTC, AutoProcessor)
    )
    audio = [
        speech("demo-congrats")[:n] for n in (200_001, 30_719, 30_000, 28_480, 27_999, 26_000, 4000)
    ]
    for clip, found in zip(audio, model.transcribe(audio, "it", GREEDY), strict=True):
        path = stock(
            **processor(audio=clip, sampling_rate=16000, return_tensors="pt")
        ).logits.argmax(-1)
        # Two extractors pad even a lone clip, and the stock model then gives that a frame.
        frames = model.target_encoder.room(len(clip) / 16000)
        assert 0 <= path.shape[1] - frames <= (kind in ("w2v-bert", "parakeet"))
        text = processor.batch_decode(path[:, :frames], skip_special_tokens=KINDS[kind] is None)[0]
        assert found.text == " ".join(text.replace("[UNK]", "").split()) != ""


@given(st.lists(st.integers(1, 3), min_size=1, max_size=6))
def test_the_frames_needed_are_the_fewest_with_a_finite_loss(ids):
    def loss(frames):
        scores = torch.zeros(max(frames, 1), 4).log_softmax(-1)
        return torch.nn.functional.ctc_loss(scores, torch.tensor(ids), [frames], [len(ids)])

    assert loss(frames_needed(ids)).isfinite() and not loss(frames_needed(ids) - 1).isfinite()


@pytest.mark.parametrize(
    ("kind", "lora"), [*product(KINDS, [True]), ("wav2vec2", False), ("granite", False)]
)
def test_a_step_reaches_every_trained_weight_however_it_is_cut(small_ctc, fitted, kind, lora):
    model = fitted(small_ctc(kind), **({"mask_time_prob": 0} if KINDS[kind] else {}))
    make_trainable(model, TrainConfig(lora=LoraConfig() if lora else None))
    statistics = {name: value.clone() for name, value in model.named_buffers()}
    windows = [window(SENTENCES[0], n, "sì no") for n in (16_000, 15_000, 9000)]
    model.activation_checkpointing = True
    model.train()
    whole = model(model.collate(windows).inputs)
    whole.backward()
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    assert [name for name, p in trained.items() if p.grad is None] == []
    assert not any("feature_extractor" in name for name in trained)
    assert all(torch.equal(value, statistics[name]) for name, value in model.named_buffers())
    if kind in ("wav2vec2", "xls-r", "mms", "hubert", "wavlm", "granite"):
        apart = sum(model(model.collate([w]).inputs) for w in windows)
        assert apart.item() == pytest.approx(whole.item(), rel=1e-4)


@pytest.mark.parametrize("kind", ["wav2vec2", "sew", "w2v-bert"])
def test_masks_follow_the_seed_and_suit_the_shortest_clip(small_ctc, fitted, kind):
    model = fitted(
        small_ctc(kind), mask_time_prob=0.5, mask_feature_prob=0.5, mask_feature_length=2
    ).train()

    def loss(seed, clip):
        torch.manual_seed(0)  # for the dropout in w2v-BERT's convolutions
        return model(model.collate([clip._replace(seed=seed)]).inputs).item()

    clip = window(SENTENCES[0], text="a")
    assert loss(0, clip) == loss(0, clip) != loss(1, clip)
    assert loss(0, clip) != loss(0, clip._replace(masks=Masks(((0.1, 0.3),), ((0.2, 0.4),))))
    assert np.isfinite(loss(0, window(SENTENCES[0], 1600, "a")))


def test_drawn_masks_hide_the_share_that_is_asked_for_and_never_padding(small_ctc, fitted):
    model = fitted(small_ctc("wav2vec2"), mask_time_prob=0.1, mask_time_length=5)
    clips = [window("demo-congrats", 64_000 - 100 * n, "a")._replace(seed=n) for n in range(100)]
    ((group, _, _),) = model.collate(clips).inputs
    hidden = group.masked_frames.times[..., 0]
    assert 0.09 < hidden.sum() / sum(group.frames) <= 0.105
    assert not any(row[frames:].any() for row, frames in zip(hidden, group.frames, strict=True))


@given(st.lists(st.integers(2000, 9000), min_size=1, max_size=3), st.sampled_from([0.0, 1.0]))
def test_w2v_berts_features_are_the_stock_ones_in_any_batch(lengths, padding_value):
    stock = SeamlessM4TFeatureExtractor(padding_value=padding_value)
    fbank, clips = Fbank(stock), [speech("added")[-length:] for length in lengths]
    audio = pad_sequence(list(map(torch.from_numpy, clips)), batch_first=True)
    for found, clip in zip(fbank(audio, list(map(len, clips))), clips, strict=True):
        wanted, count = extract(stock, clip)
        assert count == fbank.inputs(len(clip))
        torch.testing.assert_close(found[: len(wanted)], wanted, atol=1e-3, rtol=0)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr("asrtune.models.ctc.forward._CONVOLVED_TOGETHER_ON", ("cpu",))


@torch.no_grad()
def test_the_real_wav2vec2_gives_each_clip_of_a_batch_its_stock_logits(real, as_on_a_gpu):
    """Its group norm is over time, so stock batches change with their padding."""
    model = Ctc().load_model(real, {})
    clips = [speech("demo-congrats")[:n] for n in (48_000, 43_211, 39_000)]
    group = model.collate.group(clips)
    for found, audio, length in zip(
        logits(model.network, group), group.features, group.lengths, strict=True
    ):
        wanted = model.network(audio[None, :length]).logits[0]
        torch.testing.assert_close(found[: len(wanted)], wanted, atol=5e-3, rtol=0)


def test_an_unfrozen_group_norm_has_the_stock_gradient(small_ctc, as_on_a_gpu):
    model = Ctc().load_model(small_ctc("wav2vec2"), {})
    group = model.collate.group([speech("added")[:n] for n in (9000, 7500)])
    first = list(model.network.base_model.feature_extractor.conv_layers[0].parameters())
    ours = logits(model.network, group)[1, : group.frames[1]]
    stock = model.network(group.features[1:, :7500]).logits[0]
    found, wanted = (torch.autograd.grad(x.square().sum(), first) for x in (ours, stock))
    torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-3)


def spelt(model, text, lang="it"):
    return model.target_encoder.vocabulary.text(model.target_encoder.encode(text, lang))


def test_targets_suit_the_model(small_ctc, fitted):
    text, english = "Well, it’s 7-up <unk>!", ["well it's seven up"]
    assert spelt(fitted(small_ctc("wav2vec2"), english), text) == "WELL IT'S UP UNK"
    assert spelt(fitted(small_ctc("granite"), english), text) == "Well, it’s 7-up <unk>!"
    plain = fitted(small_ctc("granite"), english, case="lower", ignore_characters=",-?<>")
    assert spelt(plain, text) == "well it’s 7 up unk!"
    assert (
        spelt(fitted(small_ctc("wav2vec2"), ["Sì-no, no?"], keep_characters="?"), "Sì-no, no?")
        == "sì no no?"
    )


def test_a_rare_stray_symbol_costs_its_clip_and_not_the_vocabulary(small_ctc, fitted):
    target_encoder = fitted(small_ctc("wav2vec2"), ["one two"] * 99 + ["café 5"]).target_encoder
    assert target_encoder.how == "kept" and target_encoder.measure("one two", "en").fault is None
    assert target_encoder.measure("café 5", "en").fault == "symbols that the vocabulary lacks: 5 é"


def test_phonemes_are_single_tokens(small_ctc, fitted, tmp_path):
    model = fitted(small_ctc("wav2vec2"), ["tʃ a o", "k aː z a"], vocabulary="phonemes")
    ids = model.target_encoder.encode("tʃ aː a", "it")
    model.save(tmp_path / "model", "it")
    assert (
        len(ids) == 3 and AutoProcessor.from_pretrained(tmp_path / "model").decode(ids) == "tʃ aː a"
    )
    assert fitted(tmp_path / "model", ["tʃ a"]).target_encoder.how == "kept"


def test_new_tokens_start_from_the_nearest_old_ones(small_ctc):
    letters, pieces = (read_vocabulary(small_ctc(kind)) for kind in ("wav2vec2", "granite"))
    found = [letters.text(nearest(letters, new)) for new in ("a", "č", "ß", "ж", "ക", "ാ", "്")]
    assert found == ["A", "C", "SS", "ZH", "KA", "A", ""]
    assert [pieces.text(nearest(pieces, new)) for new in ("Ř", " да", "മല")] == ["R", "da", "mala"]


@torch.no_grad()
def test_with_a_new_alphabet_a_real_model_still_hears_what_it_heard(real, fitted):
    audio, texts = [speech(name) for name in SENTENCES[:6]], dict(enumerate(ITALIAN[:6]))
    old, new = (
        dict(enumerate(found.text for found in model.transcribe(audio, "it", GREEDY)))
        for model in (Ctc().load_model(real, {}), fitted(real))
    )
    assert score(old, new, "it").total.rate("cer") < 10
    assert score(texts, new, "it").total.rate("cer") < 60


@torch.no_grad()
def test_granite_is_extended_in_its_own_script_and_keeps_what_it_knew(small_ctc, fitted):
    base, model = (
        Ctc().load_model(small_ctc("granite"), {}),
        fitted(small_ctc("granite"), ["Řeka teče."], "cs"),
    )
    assert (model.target_encoder.how, model.target_encoder.vocabulary.size) == ("extended", 16386)
    assert spelt(model, "Řeka teče, žluť.") == "Řeka teče, žluť."
    old, new = (logits(m.network, m.collate.group([speech("added")])) for m in (base, model))
    torch.testing.assert_close(new[..., :16384], old, atol=1e-3, rtol=0)

    make_trainable(model, TrainConfig(lora=LoraConfig()))
    with torch.enable_grad():
        model(model.collate([window("added", text="č")]).inputs).backward()
    gradient = model.network.encoder.out.weight.grad
    assert gradient[16384:].any() and not gradient[:16384].any()


def test_granite_gets_pieces_that_fit_its_frames_in_another_script(small_ctc, fitted, tmp_path):
    def obstacles(target_encoder):
        return {
            target_encoder.why_unfit(2, target_encoder.measure(text, "ru").needed)
            for text in RUSSIAN
        }

    assert all(
        "more tokens than frames" in why
        for why in obstacles(Ctc().load_target_encoder(small_ctc("granite"), {}))
    )
    model = fitted(small_ctc("granite"), RUSSIAN, "ru", seconds=2)
    assert (
        obstacles(model.target_encoder) == {None} and spelt(model, RUSSIAN[0], "ru") == RUSSIAN[0]
    )
    model.save(tmp_path / "model", "ru")
    stock = AutoModelForCTC.from_pretrained(tmp_path / "model")
    assert stock.ctc_head.weight is stock.encoder.out.weight
    assert stock.encoder.out_mid.in_features == model.target_encoder.vocabulary.size < 200


def test_mms_takes_the_adapter_of_the_language_and_can_train_it_alone(small_ctc, fitted):
    folder = small_ctc("mms")
    assert (Ctc().default_conf(folder, "it"), Ctc().default_conf(folder, "sv")) == (
        {"adapter": "ita"},
        {},
    )
    model = fitted(folder, ["più sì"], adapter="ita", adapters_only=True)
    assert (model.target_encoder.how, model.network.lm_head.out_features) == ("kept", 38)
    make_trainable(model, TrainConfig())
    trained = {name for name, p in model.network.named_parameters() if p.requires_grad}
    assert trained == set(model.network._get_adapters())


def test_a_setting_that_the_model_lacks_is_refused(small_ctc):
    with pytest.raises(UserError, match="layerdrop: a granite_speech5_ctc model has no such"):
        Ctc().load_model(small_ctc("granite"), {"layerdrop": 0.1})


@torch.no_grad()
def test_words_of_a_long_recording_lie_where_they_were_spoken(real):
    model, clip = Ctc().load_model(real, {}), speech(SENTENCES[3])
    audio, starts = np.zeros(42 * 16000, np.float32), (1, 19.3, 37)
    for start in starts:
        audio[round(start * 16000) :][: len(clip)] = clip
    (alone,), found = (
        model.transcribe([clip], "it", GREEDY),
        decode_long(model, audio),
    )
    assert " ".join(word.text for word in found.words) == found.text
    for start in starts:
        words = [
            w for w in found.words if start <= w.start < w.end <= start + len(clip) / 16000 + 0.1
        ]
        assert words[0].start - start == pytest.approx(alone.words[0].start, abs=0.1)
        assert (
            score({0: alone.text}, {0: " ".join(w.text for w in words)}, "it").total.rate("cer")
            < 40
        )
