import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, WhisperFeatureExtractor, pipeline

from asrtune.config import DecodeConfig, LoraConfig
from asrtune.errors import UserError
from asrtune.models.lora import add_adapters
from asrtune.models.seq2seq.repetition import repeats
from asrtune.models.seq2seq.tensors import abridge
from asrtune.models.source import ModelSource
from asrtune.models.whisper.family import Whisper
from asrtune.models.window import Masks, TrainSegment, Window
from asrtune.scoring.error_rate import score
from helpers import DEMO, GREEDY, SENTENCES, TINY, decode_long, speech

TURBO, ENGLISH = "openai/whisper-large-v3-turbo", "openai/whisper-tiny.en"


@pytest.fixture(scope="module")
def model(tiny):
    return Whisper().load_model(tiny, {})


def target_encoder_of(name, **settings):
    return Whisper().load_target_encoder(ModelSource.resolve(name).folder, settings)


def padded(name, seconds=30):
    audio = speech(name)
    return np.pad(audio, (0, seconds * 16000 - len(audio)))


def window(name, seconds=30, **options):
    return Window(padded(name, seconds), (TrainSegment(DEMO[name]["text"], 0, 2),), "it", **options)


def stock_features(folder, audio):
    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    return extractor(audio, sampling_rate=16000, return_tensors="pt").input_features


@pytest.mark.parametrize(
    ("name", "task", "ids"),
    [
        (TINY, "<|it|><|transcribe|>", [50258, 50274, 50359, 50363]),
        (TURBO, "<|it|><|transcribe|>", [50258, 50274, 50360, 50364]),
        (ENGLISH, "", [50257, 50362]),
    ],
)
def test_the_label_layout(name, task, ids):
    target_encoder, stock = (
        target_encoder_of(name),
        AutoTokenizer.from_pretrained(ModelSource.resolve(name).folder),
    )
    segments = (TrainSegment("Uno.", 0, 1.009), TrainSegment("Due.", 1.5, 29.011))

    plain = target_encoder.labels(Window(None, segments, "it"))
    written = f"<|startoftranscript|>{task}<|notimestamps|> Uno. Due.<|endoftext|>"
    assert plain.tokens == stock.encode(written, add_special_tokens=False)
    assert plain.tokens[: len(ids)] == ids
    assert plain.targets == {n: plain.tokens[n] for n in [1, *range(len(ids), len(plain.tokens))]}

    timed = target_encoder.labels(Window(None, segments, "it", timestamps=True, cut_off_at=29.5))
    times = "<|0.00|> Uno.<|1.00|><|1.50|> Due.<|29.02|><|29.50|>"
    written = f"<|startoftranscript|>{task}{times}<|endoftext|>"
    assert timed.tokens == stock.encode(written, add_special_tokens=False)
    scored = [1, *range(len(ids) - 1, len(timed.tokens))]
    assert timed.targets == {n: timed.tokens[n] for n in scored}

    for timestamps, rest in [(False, "<|notimestamps|>"), (True, "<|0.00|>")]:
        silent = target_encoder.labels(Window(None, (), "it", timestamps))
        written = f"<|startoftranscript|>{task}{rest}<|endoftext|>"
        assert silent.tokens == stock.encode(written, add_special_tokens=False)
        assert stock.convert_ids_to_tokens(silent.targets[1]) in ("<|nospeech|>", "<|nocaptions|>")
        assert silent.targets[len(silent.tokens) - 1] == silent.tokens[-1]


@pytest.mark.parametrize("text", ["a <|en|> b <|0.00|>", "ሰላም", "മലയാളം", "你好", "\u0301x"])
def test_any_text_stays_text_and_starts_with_a_token_that_decoding_allows(model, text):
    target_encoder = model.target_encoder
    tokens = target_encoder.labels(Window(None, (TrainSegment(text, 0, 1),), "it")).tokens[4:-1]
    assert target_encoder.text(tokens) == text and max(tokens) < target_encoder.specials.end
    assert tokens[0] not in model.network.generation_config.begin_suppress_tokens
    assert len(tokens) <= target_encoder.measure(text, "it").needed


@pytest.mark.parametrize(
    ("name", "lang", "code", "is_stand_in"),
    [
        (TINY, "jv", "jw", False),
        (TINY, "nb", "no", False),
        (TINY, "yue", "zh", True),
        (TURBO, "yue", "yue", False),
        (TINY, "gsw", "de", True),
        (TINY, "ug", "ar", True),
        (TINY, "qaa", "en", True),
        (ENGLISH, "en", None, False),
        (ENGLISH, "it", None, True),
    ],
)
def test_language_tokens(name, lang, code, is_stand_in):
    target_encoder = target_encoder_of(name)
    assert (target_encoder.languages.code(lang), bool(target_encoder.notes([lang]))) == (
        code,
        is_stand_in,
    )


def test_a_stand_in_can_be_chosen_but_only_among_the_models_own():
    assert target_encoder_of(TINY, lang_token="fi").languages.code("se") == "fi"
    with pytest.raises(UserError, match="no token yue"):
        target_encoder_of(TINY, lang_token="yue")


@torch.no_grad()
def test_at_30_seconds_features_encoder_and_loss_equal_the_stock_ones(model, tiny):
    example = window(SENTENCES[0])
    features = stock_features(tiny, speech(SENTENCES[0]))
    torch.testing.assert_close(
        model.log_mel(torch.tensor(example.audio)[None]), features, atol=1e-4, rtol=0
    )
    stock = model.network.model.encoder(features).last_hidden_state
    torch.testing.assert_close(
        model.encode(model.collate([example]).inputs[0]).groups()[0], stock, atol=1e-3, rtol=0
    )

    labels = model.target_encoder.labels(example)
    tokens, scored = torch.tensor(labels.tokens), torch.tensor(list(labels.targets))
    logits = model.network(features, decoder_input_ids=tokens[None, :-1]).logits[0]
    expected = torch.nn.functional.cross_entropy(
        logits[scored - 1], tokens[scored], reduction="sum"
    )
    torch.testing.assert_close(model(model.collate([example]).inputs), expected, atol=1e-3, rtol=0)


@torch.no_grad()
def test_a_windows_loss_depends_on_its_masks_and_not_on_its_batch(model):
    windows = [window(name, seconds) for name, seconds in zip(SENTENCES, [5, 7, 5], strict=False)]
    alone = [model(model.collate([w]).inputs) for w in windows]
    torch.testing.assert_close(model(model.collate(windows).inputs), sum(alone), atol=1e-2, rtol=0)
    for masks in (Masks(times=((0, 5),)), Masks(bands=((0, 1),))):
        assert model(model.collate([window(SENTENCES[0], 5, masks=masks)]).inputs) > alone[0]


@given(st.integers(2, 30), st.floats(0, 0.999))
def test_an_abridged_window_accounts_for_every_frame_of_a_full_one(seconds, phase):
    positions, bias = abridge(50 * seconds, 1500, 0.02, [phase])
    assert positions[0, : 50 * seconds - 50].tolist() == list(range(50 * seconds - 50))
    assert (positions.diff() > 0).all() and positions[0, -1] == 1499
    assert bias.exp().sum().item() == pytest.approx(1500)


def test_a_loop_in_a_long_recording_is_marked_and_mended(miniature):
    audio = np.concatenate([speech("demo-congrats")] * 2)[: 31 * 16000]
    model = Whisper().load_model(miniature(TINY, positions=160), {})
    decoder, (token,) = model.network.model.decoder, model.target_encoder.encode("la")
    with torch.no_grad():  # so that it always prefers that token
        decoder.layer_norm.weight.zero_()
        decoder.layer_norm.bias.copy_(decoder.embed_tokens.weight[token].mul_(100))
    found = decode_long(model, audio)
    assert found.looped and not repeats(found.text.split())


@torch.no_grad()
def test_an_abridged_window_is_heard_much_as_the_full_one_is(model):
    def losses(seconds, **options):
        batches = (model.collate([window(name, seconds, **options)]) for name in SENTENCES[:8])
        return torch.stack([model(batch.inputs) for batch in batches])

    full, seconds = losses(30), 4  # the window that training gives the longest of these clips
    abridged, short = losses(seconds, silence_phase=0.5), losses(seconds)
    assert (abridged - full).abs().sum() < (short - full).abs().sum() / 2
    audio = [padded(SENTENCES[0])]
    assert model.transcribe(audio, "it", GREEDY, abridged=True) == model.transcribe(
        audio, "it", GREEDY
    )


@torch.no_grad()
@pytest.mark.parametrize("beam_size", [1, 3])
def test_search_gives_the_text_of_stock_generate(model, tiny, beam_size):
    audio = [padded(name) for name in SENTENCES[:5]]
    stock = model.network.generate(
        stock_features(tiny, audio), language="it", task="transcribe", num_beams=beam_size
    )
    assert [
        found.text for found in model.transcribe(audio, "it", DecodeConfig(beam_size=beam_size))
    ] == [model.target_encoder.text(t) for t in stock.tolist()]


@torch.no_grad()
@pytest.mark.parametrize("beam_size", [1, 2])
@pytest.mark.parametrize("abridged", [False, True])
def test_a_transcript_does_not_depend_on_its_batch(model, beam_size, abridged):
    audio = [padded(name, seconds) for name, seconds in zip(SENTENCES, [12, 8, 10], strict=False)]
    alone = [
        model.transcribe([clip], "it", DecodeConfig(beam_size=beam_size), abridged)[0]
        for clip in audio
    ]
    assert model.transcribe(audio, "it", DecodeConfig(beam_size=beam_size), abridged) == alone


@torch.no_grad()
def test_a_clip_over_30_seconds_is_decoded_whole(model):
    names = ["demo-congrats", "vm-options"]
    text, looped, *_ = decode_long(model, np.concatenate([speech(name) for name in names]))
    assert not looped
    reference = " ".join(DEMO[name]["text"] for name in names)
    assert score({"u": reference}, {"u": text}, "it").total.rate("cer") < 20


@torch.no_grad()
def test_merged_lora_equals_unmerged(tiny):
    model = Whisper().load_model(tiny, {})
    names, inputs = (
        list(model.network.state_dict()),
        model.collate([window(SENTENCES[0], 5)]).inputs,
    )
    base = model(inputs)
    merge = add_adapters(model.network, LoraConfig(), ["q_proj", "v_proj", "fc1"])
    torch.manual_seed(0)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.normal_(std=0.02)
    unmerged = model(inputs)
    merge()
    assert abs(unmerged - base) > 0.1
    torch.testing.assert_close(model(inputs), unmerged, atol=1e-2, rtol=0)
    assert sorted(model.network.state_dict()) == sorted(names)


@torch.no_grad()
@pytest.mark.parametrize(("name", "bins", "lang"), [(TURBO, 128, "gsw"), (ENGLISH, 80, "en")])
def test_other_layouts_train_in_fp32_and_save_for_the_stock_pipeline(
    miniature, tmp_path, name, bins, lang
):
    folder = miniature(name)
    model, audio = Whisper().load_model(folder, {}), padded(SENTENCES[0])
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}
    features = model.log_mel(torch.tensor(audio)[None])
    assert features.shape[1] == bins
    torch.testing.assert_close(features, stock_features(folder, audio), atol=1e-4, rtol=0)
    assert model(model.collate([window(SENTENCES[0], 5, timestamps=True)]).inputs).isfinite()

    model.save(tmp_path, lang)
    stock = pipeline("automatic-speech-recognition", model=str(tmp_path))
    assert getattr(
        stock.model.generation_config, "language", None
    ) == model.target_encoder.languages.code(lang)
    assert stock.feature_extractor.feature_size == bins
    assert {"preprocessor_config.json", "vocab.json"} <= {file.name for file in tmp_path.iterdir()}
