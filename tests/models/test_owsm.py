"""OWSM beside ESPnet's own forward pass and decoding, on small models of the published kinds."""

import shutil
from itertools import groupby, product

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

import owsm_models
from asrtune import api
from asrtune.config import DecodeConfig, LoraConfig, TrainConfig
from asrtune.corpus.audio import padded
from asrtune.corpus.datadir import Utterance
from asrtune.errors import UserError
from asrtune.models.lora import add_adapters
from asrtune.models.owsm.family import Owsm
from asrtune.models.owsm.joint import JointDecoder
from asrtune.models.seq2seq.timestamps import TimestampRules
from asrtune.models.window import TrainSegment, Window
from asrtune.scoring.error_rate import score
from asrtune.training.examples import Example
from asrtune.training.weights import set_weights
from helpers import GREEDY, decode_long, epoch, sampler

KINDS = pytest.mark.parametrize("kind", owsm_models.KINDS)


@pytest.fixture(scope="module")
def target_encoder(small_owsm):
    return Owsm().load_target_encoder(small_owsm("v4"), {})


def load(folder, **settings):
    return Owsm().load_model(folder, settings)


def windows(clips, seconds, **options):
    return [Window(padded(a, seconds), (TrainSegment(t, 0, 2),), "it", **options) for t, a in clips]


def edit_config(folder, change):
    (path,) = folder.rglob("config.yaml")
    config = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    change(config)
    path.write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))


def test_labels_are_those_of_espnets_preprocessor(small_owsm, owsm_clips):
    model, stock = load(small_owsm("v3.1")), owsm_models.stock(small_owsm("v3.1"))
    (first, _), (second, _), (third, _) = owsm_clips[:3]

    def ids(text):
        return stock.converter.tokens2ids(stock.tokenizer.text2tokens(text))

    segments = TrainSegment(first, 0, 1.009), TrainSegment(second, 1.5, 29.011, text_ctc=third)
    assert (
        model.stock_example(Window(None, segments, "it"))
        == {
            "text": ids(f"<ita><asr><notimestamps> {first} {second}")[1:],  # less a stray space
            "text_prev": ids("<na>")[1:],
            "text_ctc": ids(f"{first} {third}"),
        }
    )
    timed = model.stock_example(Window(None, segments, "it", timestamps=True, prompt=third))
    assert timed["text"] == ids(f"<ita><asr><0.00> {first}<1.00><1.50> {second}<29.02>")[1:]
    assert timed["text_prev"] == ids(third)


def test_text_stays_text_and_what_cannot_be_taught_is_named(target_encoder):
    assert target_encoder.languages.ids["ita"] not in target_encoder.encode("a <ita> b")
    assert target_encoder.measure("a ø", "it").fault.endswith("lacks: ø")
    assert target_encoder.measure("a", "it", text_ctc="a ø").fault
    assert not target_encoder.why_unfit(1, target_encoder.measure("a", "it").needed)
    assert target_encoder.why_unfit(1, target_encoder.measure("a", "it", text_ctc="a " * 30).needed)
    codes = {lang: target_encoder.languages.code(lang) for lang in ("cs", "zh", "gsw", "fi")}
    assert codes == {"cs": "ces", "zh": "zho", "gsw": "deu", "fi": "eng"}
    assert ["stand-in" in note for note in target_encoder.notes(["cs", "fi"])] == [False, True]


@given(st.lists(st.floats(0.1, 29), min_size=1, max_size=40), st.integers(0, 99))
def test_every_window_has_the_frames_for_its_densest_text(target_encoder, lengths, seed):
    clips = [
        Example(Utterance("", "", "", "", s, "it", ""), target_encoder.room(s)) for s in lengths
    ]
    config = TrainConfig(seed=seed, windows={"packed_share": 0.8, "part_filled_share": 0.8})
    for window in epoch(sampler(clips, target_encoder, config, 1), 0)[0]:
        needed = sum(clips[clip.example].tokens + 1 for clip in window.clips) + 1
        assert needed <= 12.5 * window.seconds - 1 and not window.cut_off


@KINDS
@pytest.mark.parametrize("seconds", [4, 30])
def test_the_loss_and_its_gradient_equal_espnets(small_owsm, owsm_clips, kind, seconds):
    model, stock = load(small_owsm(kind)), owsm_models.stock(small_owsm(kind)).s2t_model
    stock.error_calculator = None  # which needs editdistance
    batch = windows(owsm_clips[:3], seconds)
    batch[1] = batch[1]._replace(prompt=owsm_clips[5].text, timestamps=True)
    batch[2] = batch[2]._replace(segments=(TrainSegment(owsm_clips[2].text, 0, 2, text_ctc="a e"),))
    examples = [{"speech": window.audio} | model.stock_example(window) for window in batch]
    fields = {}
    for name in examples[0]:
        rows = [torch.tensor(example[name]) for example in examples]
        fields[name] = pad_sequence(rows, batch_first=True, padding_value=-1)
        fields[f"{name}_lengths"] = torch.tensor(list(map(len, rows)))
    ours, theirs = model(model.collate(batch).inputs) / len(batch), stock(**fields)[0][0]
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=0)
    (ours + theirs).backward()
    mine, its = (torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (model, stock))
    assert (mine - its).norm() < 2e-3 * its.norm()


@KINDS
def test_a_loss_depends_on_neither_its_batch_nor_recomputation(small_owsm, owsm_clips, kind):
    model = load(small_owsm(kind)).train()
    batch = [
        *windows(owsm_clips[:2], 4),
        *windows(owsm_clips[2:3], 6, prompt=owsm_clips[0].text),
        *windows(owsm_clips[3:5], 6, silence_phase=0.3),
    ]
    alone = sum(model(model.collate([window]).inputs) for window in batch)
    model.activation_checkpointing = True
    torch.testing.assert_close(model(model.collate(batch).inputs), alone, rtol=1e-5, atol=0)
    with torch.autocast("cpu", torch.bfloat16):
        half = model(model.collate(batch).inputs)
    half.backward()
    torch.testing.assert_close(half, alone, rtol=0.02, atol=0)


@torch.no_grad()
@pytest.mark.parametrize("kind", ["v4", "ctc", "memorised"])
def test_greedy_text_equals_stock_speech2text(small_owsm, memorised_owsm, owsm_clips, kind):
    folder = memorised_owsm if kind == "memorised" else small_owsm(kind)
    model, stock = load(folder), owsm_models.stock(folder, lang_sym="<ita>", beam_size=1)
    audio = [padded(clip.audio, 30) for clip in owsm_clips[:6]]
    if kind == "v4":  # random weights never end, and a loop would be decoded again
        stock.maxlenratio, model.target_encoder.max_positions = -12, 4 + 12
    expected = [" ".join(stock(clip)[0][3].split()) for clip in audio]
    assert [found.text for found in model.transcribe(audio, "it", GREEDY)] == expected
    assert all(expected)


@torch.no_grad()
@pytest.mark.parametrize("search", [{}, {"beam_size": 3}, {"beam_size": 3, "ctc_weight": 0.3}])
def test_every_search_finds_the_memorised_text_in_any_batch(memorised_owsm, owsm_clips, search):
    model, config = load(memorised_owsm), DecodeConfig(**search)
    audio = [padded(c.audio, s) for c, s in zip(owsm_clips, [30, 4, 5, 4], strict=False)]
    found = model.transcribe(audio, "it", config)
    assert [transcript.text for transcript in found] == [clip.text for clip in owsm_clips[:4]]
    assert [model.transcribe([clip], "it", config)[0] for clip in audio] == found


class Indifferent:
    device = torch.device("cpu")

    def __init__(self, size):
        self.size = size

    def advance(self, tokens):
        return torch.zeros(len(tokens), self.size)

    def keep(self, rows, clips):
        pass


@given(st.lists(st.sampled_from([1, 2]), max_size=3), st.integers(0, 99))
def test_joint_scores_add_up_to_the_probability_of_a_beginning(text, seed):
    """Against every path of five frames, in a batch with a longer clip. 0 is blank, 3 the end."""
    generator = torch.Generator().manual_seed(seed)
    longer, scores = (torch.randn(n, 4, generator=generator).log_softmax(-1) for n in (7, 5))
    begins = whole = 0.0
    for path in product(range(4), repeat=5):
        written = [token for token, _ in groupby(path) if token]
        if written[: len(text)] == text:
            probability = scores[range(5), path].sum().exp().item()
            begins, whole = begins + probability, whole + probability * (written == text)
    decoder, total, totals = JointDecoder(Indifferent(4), [longer, scores], 1.0, 0, 3), 0.0, [0.0]
    for last, token in zip([3, *text], [*text, 3], strict=True):
        total += decoder.advance(torch.tensor([[last], [last]]))[1, token].item()
        totals.append(total)
    assert np.exp(totals[-2:]) == pytest.approx([begins, whole], rel=1e-3)


@given(st.randoms(use_true_random=False))
def test_timestamps_follow_the_rules_of_stock_decoding(random):
    """Ids: 0 to 2 are text, 3 the end, 4 to 9 times, 10 the start and 11 <notimestamps>."""
    stock = owsm_models.stock_module("s2t_inference").ScoreFilter(11, 4, 9, 10, 3, 12)
    decoder, written = TimestampRules(Indifferent(12), range(4, 10), end=3), [10, 0, 0]
    for _ in range(12):
        scores = decoder.advance(torch.tensor([written[-1:]]))[0]
        assert torch.equal(scores, stock.score(torch.tensor(written), None, None)[0])
        written.append(random.choice([n for n in range(10) if scores[n] == 0]))
        if written[-1] == 3:
            break


def test_a_long_recording_gets_all_of_its_sentences(memorised_owsm, owsm_clips):
    clips = owsm_clips[:16]
    audio = np.concatenate([padded(clip.audio, 3) for clip in clips])
    found = decode_long(load(memorised_owsm), audio)
    assert found.segments[0].start < 3 and found.segments[-1].end > 45
    # This model knows one sentence at a time, which is what a short window gives it.
    text = api.load(memorised_owsm, window="short", device="cpu")(audio).text
    assert score({"": " ".join(c.text for c in clips)}, {"": text}, "it").total.rate("cer") < 60


def test_owsm_ctc_decodes_a_long_recording_whole(small_owsm, owsm_clips):
    audio = np.concatenate([clip.audio for clip in owsm_clips])
    found = decode_long(load(small_owsm("ctc")), audio)
    assert " ".join(word.text for word in found.words) == found.text
    assert found.words[0].start < 5 and found.words[-1].end > len(audio) / 16000 - 5


@torch.no_grad()
@KINDS
def test_a_saved_model_moves_and_stock_loads_every_weight(small_owsm, owsm_clips, tmp_path, kind):
    model = load(small_owsm(kind))
    inputs = model.collate(windows(owsm_clips[:2], 4)).inputs
    merge = add_adapters(model.network, LoraConfig(), model.lora_targets())
    for parameter in filter(lambda p: p.requires_grad, model.parameters()):
        parameter.normal_(std=0.05)
    adapted = model(inputs)
    merge()
    model.save(tmp_path / "first", "it")
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    torch.testing.assert_close(load(folder)(inputs), adapted, rtol=1e-5, atol=0)
    assert abs(adapted - load(small_owsm(kind))(inputs)) > 0.01

    stock, ours = owsm_models.stock(folder).s2t_model.state_dict(), model.network.state_dict()
    assert stock.keys() == ours.keys()
    assert all(torch.equal(stock[name].float(), ours[name]) for name in ours)
    saved = torch.load(folder / "model.pth", weights_only=True)
    assert ("encoder.embed.out.0.weight" in saved) == (kind == "v3.1")
    config = yaml.load((folder / "config.yaml").read_bytes(), yaml.CSafeLoader)
    assert config["preprocessor_conf"]["speech_length"] == 30
    assert not {"resume", "num_iters_per_epoch", "optim"} & config.keys()
    (statistics,) = small_owsm(kind).rglob("feats_stats.npz")
    assert (folder / "feats_stats.npz").read_bytes() == statistics.read_bytes()


def test_weights_stored_under_a_later_espnet_still_load(small_owsm, tmp_path):
    """Format 1 could be written with ESPnet 202611, which has another name for one layer."""
    folder = shutil.copytree(small_owsm("v3.1"), tmp_path / "copy")
    model = load(folder)
    weights = {name: value + 1 for name, value in model.network.state_dict().items()}
    later = {name.replace("embed.out.0.", "embed.out."): value for name, value in weights.items()}
    assert later.keys() != weights.keys()
    torch.save(later, folder / owsm_models.WEIGHTS)
    set_weights(model, later)
    for loaded in (model, load(folder)):
        torch.testing.assert_close(loaded.network.state_dict(), weights)


def test_a_copy_that_espnets_downloader_rewrote_still_loads(small_owsm, tmp_path):
    def rewrite(config):
        config["bpemodel"] = f"/an/earlier/place/{config['bpemodel']}"
        config["token_list"][-4] = "/an/earlier/place/data"

    folder = shutil.copytree(small_owsm("v4"), tmp_path / "copy")
    edit_config(folder, rewrite)
    assert load(folder).network.token_list[-4] == "data"


class Payload:
    """Not a tensor, so a safe load refuses it."""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("ctc.ctc_lo.bias"), "lacks 1 weights"),
        (lambda weights: weights.update({"ctc.lora_A": torch.ones(1)}), "merge it first"),
        (lambda weights: weights.update({"ctc.ctc_lo.bias": torch.ones(1)}), "size mismatch"),
        (lambda weights: weights.update({"more": Payload()}), "more than this model's weights"),
    ],
)
def test_weights_that_do_not_fit_are_refused(small_owsm, tmp_path, change, message):
    folder = shutil.copytree(small_owsm("v4"), tmp_path / "copy")
    weights = torch.load(folder / owsm_models.WEIGHTS, weights_only=True)
    change(weights)
    torch.save(weights, folder / owsm_models.WEIGHTS)
    with pytest.raises(UserError, match=message):
        load(folder)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"encoder": "transformer"}, "encoder is transformer"),
        ({"bpemodel": "../bpe.model"}, "not inside"),
        ({"bpemodel": "absent.model"}, "is missing"),
        ({"preprocessor_conf": {}}, "speech_length"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(small_owsm, tmp_path, values, message):
    folder = shutil.copytree(small_owsm("v4"), tmp_path / "copy")
    edit_config(folder, lambda config: config.update(values))
    with pytest.raises(UserError, match=message):
        load(folder)
