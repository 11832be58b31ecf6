"""Stage 6."""

import re
import shutil

import ctranslate2
import faster_whisper
import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

from asrtune import api
from asrtune.corpus.audio import padded
from asrtune.errors import UserError
from asrtune.export import FORMATS, chosen_formats
from asrtune.export.base import Tuned, Verdict
from asrtune.export.hub import Hub
from asrtune.models.metadata import ModelMetadata, ancestry, licence
from asrtune.models.source import ModelSource
from asrtune.models.whisper.family import Whisper
from asrtune.scoring.bootstrap import shows_no_loss
from asrtune.scoring.error_rate import score
from helpers import (
    GREEDY,
    SENTENCES,
    TINY,
    card_prints,
    evaluated,
    experiment,
    exported_as_trained,
    need,
    read_json,
    run_stages,
    speech,
    write_corpus,
)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """whisper-tiny after two steps of LoRA, whose checkpoints are averaged."""
    folder = tmp_path_factory.mktemp("private")
    table = write_corpus(
        folder / "c.csv", SENTENCES[8:23], ["train"] * 4 + ["valid"] * 10 + ["test"]
    )
    settings = ["max_steps=2", "validate_every_steps=1", "freeze_layers=1", "lr=1e-4"]
    chosen = experiment(folder, *settings, data=table, lang="it", model=TINY)
    run_stages(chosen, "prepare", "stats", "train", "export")
    return chosen


def scored(*errors):
    """Utterances of ten words, each with so many wrong."""
    said = {str(n): "a " * 10 for n in range(len(errors))}
    return score(said, {str(n): "b " * k + "a " * (10 - k) for n, k in enumerate(errors)}, "en")


@pytest.mark.parametrize(
    ("trained", "export", "state"),
    [
        ([1] * 20, [1] * 19 + [9], "passed"),  # 4 points, all in one clip
        ([1] * 20, [2] * 10 + [1] * 10, "failed"),
        ([1] * 3, [2] * 3, "inconclusive"),
        ([1] * 3, [9] * 3, "failed"),
    ],
)
def test_an_export_fails_only_beyond_the_interval(trained, export, state):
    assert Verdict.of(scored(*trained), scored(*export)).state == state


def test_a_faster_way_is_refused_for_a_clear_or_a_large_loss_or_too_few_clips():
    assert shows_no_loss(scored(*[1] * 20), scored(*[1] * 19, 2))
    assert not shows_no_loss(scored(*[1] * 20), scored(*[1] * 19, 9))
    assert not shows_no_loss(scored(*[1] * 200), scored(*[1] * 190, *[2] * 10))
    assert not shows_no_loss(scored(1, 1, 1), scored(1, 1, 1))


def test_formats_follow_the_family_and_the_method(tmp_path, corpus, small_ctc, tiny, mini):
    whisper, odd, ctc = (ModelSource.resolve(str(f)) for f in (tiny, mini, small_ctc("hubert")))
    assert chosen_formats(None, odd, "full") == ["hub"]
    assert chosen_formats(None, whisper, "lora") == ["hub", "lora", "ctranslate2"]
    assert chosen_formats("GGML, ct2", whisper, "full") == ["ctranslate2", "ggml"]
    assert chosen_formats("all", ctc, "full") == ["hub"]
    for typed, message in {"ggml": "is for Whisper", "onnx": "no format onnx"}.items():
        with pytest.raises(UserError, match=message):
            experiment(tmp_path, data=corpus, lang="it", model=small_ctc("hubert"), export=typed)


def test_the_hub_folder_and_the_adapter_write_what_was_trained(exported):
    assert exported_as_trained(exported, "hub") and exported_as_trained(exported, "lora")
    check = read_json(exported.folder / "export/checks/ctranslate2/check.json")
    assert check["utterances"] == 10 and check["exported"] <= check["trained"] + 1.5 < 50
    assert (exported.folder / "export/lora/adapter_model.safetensors").stat().st_size < 5e6


@pytest.mark.parametrize("name", ["hub", "lora", "ctranslate2"])
def test_the_card_tells_how_the_model_was_made_and_its_code_runs(exported, name, tmp_path):
    folder = exported.folder / "export" / name
    card = (folder / "README.md").read_text()
    metadata = yaml.safe_load(card.split("---\n")[1])
    assert metadata.items() >= {"base_model": TINY, "license": "apache-2.0"}.items()
    assert metadata["language"] == ["it"] and metadata["model-index"][0]["results"][0]["metrics"]
    for said in (exported.source.revision, "|train|4|", "--data DATA", "--set max_steps=2"):
        assert said in card
    small = [file for file in folder.iterdir() if file.stat().st_size < 1e5]
    assert not any(re.search(rb"private\d|c\.csv", file.read_bytes()) for file in small)
    assert (
        len({file.stat().st_mode for file in [*folder.iterdir(), exported.workdir / "c.csv"]}) == 1
    )

    clip = exported.utterances("valid")[0]
    printed = card_prints(folder, clip, tmp_path / "download")  # with the runtime's own beam
    assert score({"": clip.text}, {"": printed}, "it").total.rate("cer") < 25
    code = re.search(r"```python\n(.*)```", card, re.S)[1]
    assert len(code.splitlines()) <= (12 if name == "lora" else 7)


def test_a_childs_card_has_its_whole_ancestry_and_the_first_licence(exported, tmp_path):
    parent = shutil.copytree(exported.folder / "model", tmp_path / "private" / "model")
    source = ModelSource.resolve(str(parent))
    assert [model["name"] for model in ancestry(source)] == ["an unpublished model", TINY]
    assert licence(source) == {"license": "apache-2.0"}


def test_the_model_and_its_exports_may_write_the_marks_that_it_was_taught(tiny, tmp_path):
    model = Whisper().load_model(tiny, {})
    taught, untaught = (
        set(model.target_encoder.encode(text)) for text in ('disse: "sì" (no)', "a ♪ #")
    )
    assert taught & set(model.network.generation_config.suppress_tokens)
    model.unsuppress(set('disse: "sì" (no)'))
    (tmp_path / "model").mkdir()
    model.save(tmp_path / "model", "it")
    Whisper.fast_path.convert(tmp_path / "model", tmp_path / "converted")
    for file, key in (
        ("model/generation_config", "suppress_tokens"),
        ("converted/config", "suppress_ids"),
    ):
        banned = set(read_json(tmp_path / f"{file}.json")[key])
        assert not banned & taught and banned & untaught


def test_transcribe_uses_the_export_and_the_models_language(exported, capsys):
    clip = exported.utterances("valid")[0].load()
    models = exported.folder, exported.folder / "model", exported.folder / "export/ctranslate2"
    results = [api.load(model, device="cpu")(clip) for model in models]
    assert results[0] == results[1] == results[2] and results[0].lang == "it"
    assert "Converting" not in capsys.readouterr().err


def test_ggml_is_marked_until_whisper_cpp_has_decoded_it(exported, monkeypatch, capsys):
    need("whisper-cli", "whisper.cpp")
    chosen = experiment(exported.workdir, export="ggml", export_clips=1)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert run_stages(chosen, "export") and "NOT CHECKED" in capsys.readouterr().out
    assert run_stages(chosen, "export") and not run_stages(chosen, "export")
    check = read_json(chosen.folder / "export/checks/ggml/check.json")
    assert check["state"] == "inconclusive" and check["exported"] <= check["trained"] + 1.5
    assert (chosen.folder / "export/hub").exists()


def test_whisper_cpp_is_as_accurate_as_torch_on_ten_clips(exported, tmp_path):
    """They share one window, since a generic build needs half a minute to encode each."""
    need("whisper-cli", "whisper.cpp")
    folder, clips = exported.folder / "model", exported.utterances("valid")
    tuned = Tuned(folder, exported.source, None, None)
    FORMATS["ggml"].write(tuned, tmp_path / "g")
    audio = padded(np.concatenate([np.pad(clip.load(), (0, 4000)) for clip in clips]), 30)
    (theirs,) = FORMATS["ggml"].transcribe(tuned, tmp_path / "g", [audio], "it")
    with torch.inference_mode():
        (ours,) = Whisper().load_model(folder, {}).transcribe([audio], "it", GREEDY)
    reference = {"": " ".join(clip.text for clip in clips)}
    rates = [score(reference, {"": text}, "it").total.rate("cer") for text in (ours.text, theirs)]
    assert len(clips) == 10 and rates[1] <= rates[0] + 1.5 < 25


def test_evaluate_runs_every_export_and_knows_what_it_was_trained_on(exported, tmp_path):
    need("whisper-cli", "whisper.cpp")
    FORMATS["ggml"].write(
        Tuned(exported.folder / "model", exported.source, None, None), tmp_path / "g"
    )
    exports = [exported.folder / "export" / name for name in ("hub", "lora", "ctranslate2")]
    table = write_corpus(tmp_path / "c.csv", [SENTENCES[8], SENTENCES[15]])
    rows = evaluated(tmp_path, *exports, tmp_path / "g", data=table)["models"]
    assert rows[0]["cer"] == rows[1]["cer"] == rows[2]["cer"] < 25 and rows[3]["cer"] < 25
    assert [(row["seen_clips"], row["trainable"]) for row in rows] == [
        (1, True),
        (1, True),
        (1, False),
        (0, False),
    ]
    assert not list(exported.folder.glob("export/*/trained_on"))


def test_a_spoilt_export_fails_the_stage_and_does_not_count(exported, tmp_path, monkeypatch):
    def spoilt(self, tuned, out):
        shutil.copytree(tuned.folder, out)
        weights = load_file(out / "model.safetensors")
        weights["model.encoder.conv1.weight"] *= 0
        save_file(weights, out / "model.safetensors")

    monkeypatch.setattr(Hub, "write", spoilt)
    shutil.copytree(exported.workdir, tmp_path / "w", ignore=shutil.ignore_patterns("export"))
    chosen = experiment(tmp_path / "w", export="hub", export_clips=2)
    with pytest.raises(UserError, match="The export hub is clearly over"):
        run_stages(chosen, "export")
    assert not (chosen.folder / "export/hub").exists()
    assert (chosen.folder / "export/checks/hub/exported.txt").exists()


def test_a_model_with_128_bins_exports_with_its_features_and_tokens(miniature, tmp_path):
    need("whisper-cli", "whisper.cpp")
    folder = miniature("openai/whisper-large-v3-turbo", width=64, inner=256)
    ModelMetadata(lang="yue").write(folder)
    tuned = Tuned(folder, ModelSource.resolve(str(folder)), None, None)
    for name in ("ctranslate2", "ggml"):
        FORMATS[name].write(tuned, tmp_path / name)
    model, audio = Whisper().load_model(folder, {}), padded(speech(SENTENCES[0]), 30)
    with torch.inference_mode():
        features = model.log_mel(torch.from_numpy(audio[None]))
        expected = model.network.model.encoder(features).last_hidden_state

    stock = faster_whisper.WhisperModel(
        str(tmp_path / "ctranslate2"), "cpu", compute_type="float32"
    )
    encoded = stock.encode(stock.feature_extractor(audio, padding=0))
    assert isinstance(encoded, ctranslate2.StorageView) and features.shape[1] == 128
    np.testing.assert_allclose(np.array(encoded), expected, atol=2e-3)
    assert stock.hf_tokenizer.token_to_id("<|yue|>") == model.target_encoder.languages.ids["yue"]
    assert (
        len(list(FORMATS["ggml"].transcribe(tuned, tmp_path / "ggml", [audio[:32000]], "yue"))) == 1
    )
