"""OWSM through the stages."""

import shutil
from types import SimpleNamespace

import pytest
import torch

import forms
import owsm_adapt
import owsm_models
from asrtune import api
from asrtune.corpus.audio import padded
from asrtune.corpus.kaldi import read_values
from asrtune.errors import UserError
from asrtune.models.owsm import ez
from asrtune.models.owsm.espnet import require, stock_class
from asrtune.scoring.error_rate import score
from helpers import (
    ROOT,
    SENTENCES,
    STAGES,
    audio_path,
    call,
    card_writes_as_trained,
    experiment,
    exported_as_trained,
    read_json,
    run_sh,
    run_stages,
    speech,
)
from hub import serving

ENGINES = ["asrtune", "espnetez"]


@pytest.fixture
def few(tmp_path, owsm_clips):
    return owsm_adapt.write_copies(tmp_path / "few", owsm_clips[:3], owsm_adapt.AS_RECORDED)


@pytest.fixture(scope="module")
def adapted(tmp_path_factory, memorised_owsm, owsm_clips):
    """An experiment for each engine, with the same clips, settings and number of epochs."""
    folder, experiments = tmp_path_factory.mktemp("adapted"), {}
    table = owsm_adapt.write_copies(
        folder / "changed", owsm_clips[:8], owsm_adapt.CHANGED, owsm_adapt.NOISE
    )
    settings = [*owsm_adapt.SETTINGS, "epochs=24", "batch_seconds=2", "validate_every_steps=24"]
    options = {"data": table, "lang": "it", "model": memorised_owsm}
    for engine in ENGINES:
        chosen = experiment(folder, *settings, f"engine={engine}", tag=engine, **options)
        run_stages(chosen, *STAGES)
        experiments[engine] = chosen
    return experiments


def test_our_trainer_is_no_worse_than_espnets_at_equal_epochs(adapted):
    ours, theirs = (
        read_json(adapted[engine].folder / "results.json")["sets"]["test"]["tuned"]["cer"]
        for engine in ENGINES
    )
    assert ours <= theirs


@pytest.mark.parametrize("engine", ENGINES)
def test_lora_adapts_and_the_gain_holds_in_stock(adapted, memorised_owsm, engine):
    chosen = adapted[engine]
    scores = read_json(chosen.folder / "results.json")["sets"]["test"]
    assert scores["tuned"]["cer"] < scores["base"]["cer"] / 2

    stock = owsm_models.stock(chosen.folder / "model", lang_sym="<ita>", beam_size=1)
    clips = chosen.utterances("test")
    texts = {u.id: stock(u.load())[0][3] for u in clips}
    cer = score({u.id: u.text for u in clips}, texts, "it").total.rate("cer")
    assert cer == pytest.approx(scores["tuned"]["cer"], abs=0.01)
    before, after = (
        torch.load(folder / "model.pth", weights_only=True)
        for folder in (memorised_owsm, chosen.folder / "model")
    )
    changed = {name.split(".")[-2] for name in after if not torch.equal(before[name], after[name])}
    assert changed == {"w_1", "w_2", "merge_proj"}
    run_stages(chosen, "export")
    assert exported_as_trained(chosen, "hub") and exported_as_trained(chosen, "lora")


def test_transcribe_gives_owsms_text_with_its_times(memorised_owsm, owsm_clips):
    text, audio = owsm_clips[0]
    for window in ("short", "full"):
        pipeline = api.load(memorised_owsm, window=window, device="cpu")
        assert pipeline(audio, times=False).text == text
        cues = pipeline(audio).segments
        assert 0 <= cues[0].start < cues[-1].end <= len(audio) / 16000 + 0.04


def test_owsm_ctc_goes_through_every_stage(tmp_path, few, small_owsm):
    chosen = experiment(tmp_path, "max_steps=2", data=few, lang="it", model=small_owsm("ctc"))
    run_stages(chosen, *STAGES, "export")
    assert exported_as_trained(chosen, "lora")
    assert all(card_writes_as_trained(chosen, name, tmp_path / name) for name in ("hub", "lora"))
    timed = api.load(chosen.folder, device="cpu")(chosen.utterances("test")[0].load())
    assert " ".join(word.text for word in timed.words) == timed.text != ""
    stock = owsm_models.stock(chosen.folder / "model", lang_sym="<ita>")
    texts = {
        u.id: " ".join(stock.batch_decode(u.load()).split()) for u in chosen.utterances("test")
    }
    assert texts == read_values(chosen.folder / "decode/tuned/test/text") and all(texts.values())


def test_espnets_settings_get_its_types_and_keep_their_neighbours(tmp_path, few, small_owsm):
    settings = ["use_amp=false", "optim_conf.eps=1e-8", "grad_clip=1e1", "unused_parameters=yes"]
    options = {"data": few, "lang": "it", "model": small_owsm("ctc"), "method": "full"}
    train = experiment(
        tmp_path, "engine=espnetez", *(f"engine_conf.{s}" for s in settings), **options
    ).train
    sizes = dict.fromkeys(
        ("steps", "steps_per_epoch", "seconds_per_step", "seconds_per_pass", "warmup_steps"), 1
    )
    assignment = SimpleNamespace(
        config=train, model=SimpleNamespace(peak_lr=lambda _: 0.25), **sizes
    )
    config = ez._config(assignment, on_gpu=True)
    assert (config["use_amp"], config["unused_parameters"], config["grad_clip"]) == (
        False,
        True,
        10,
    )
    assert (config["optim_conf"]["eps"], config["optim_conf"]["lr"]) == (1e-8, 0.25)
    with pytest.raises(UserError, match=r"engine_conf\.use_amp: Input should be a valid boolean"):
        ez.checked_conf({"use_amp": "perhaps"})


def test_espnets_trainer_resumes(tmp_path, few, small_owsm, monkeypatch):
    options = {"data": few, "lang": "it", "model": small_owsm("ctc"), "method": "full"}
    chosen = experiment(tmp_path, "engine=espnetez", "epochs=2", "augment={}", **options)
    trainer = require("espnet2.train.trainer").Trainer
    validate, calls = trainer.validate_one_epoch, []

    def stop_in_the_second_epoch(**arguments):
        calls.append(validate(**arguments))
        if len(calls) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "validate_one_epoch", stop_in_the_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        run_stages(chosen, *STAGES)
    run_stages(experiment(tmp_path, "workers=1"), *STAGES)  # which are sent their data by pickle
    summary = read_json(chosen.folder / "train.json")
    assert (summary["resumed_from_step"], summary["steps"], summary["epochs_run"]) == (1, 2, 2)
    with pytest.raises(UserError, match=r"engine_conf\.epoch "):
        run_stages(experiment(tmp_path, "engine_conf.epoch=1"), *STAGES)


def test_stage_2_writes_what_espnet_reads_and_a_zip_is_a_model(tmp_path, few, small_owsm):
    archive = shutil.make_archive(tmp_path / "packed", "zip", small_owsm("v4"))
    chosen = experiment(tmp_path, "max_steps=1", data=few, lang="it", model=archive)
    run_stages(chosen, *STAGES[:3])
    assert chosen.tag == "packed_lora_it"

    scp = [(str(chosen.data / "train/wav.scp"), "speech", "kaldi_ark")]
    dataset = require("espnet2.train.dataset").ESPnetDataset(scp)
    stock = owsm_models.stock(chosen.folder / "model").s2t_model
    waves = [torch.tensor(dataset[u.id][1]["speech"]) for u in chosen.utterances("train")]
    features = torch.cat([stock.frontend(w[None], torch.tensor([len(w)]))[0][0] for w in waves])
    ours = stock_class("GlobalMVN")(chosen.folder / "stats/train/feats_stats.npz")
    torch.testing.assert_close(ours.mean.float(), features.mean(0), atol=1e-3, rtol=0)
    torch.testing.assert_close(ours.std.float(), features.std(0, correction=0), atol=1e-3, rtol=0)
    pretrained = torch.load(small_owsm("v4") / owsm_models.WEIGHTS, weights_only=True)
    assert torch.equal(stock.normalize.mean, pretrained["normalize.mean"].float())

    (tmp_path / "cut.zip").write_bytes((tmp_path / "packed.zip").read_bytes()[:9999])
    with pytest.raises(UserError, match="a whole zip"):
        experiment(tmp_path, data=few, lang="it", model=tmp_path / "cut.zip")


def test_the_recipe_runs_japanese_csv_files_with_a_model_from_the_hub(tmp_path):
    days = ["月曜", "火曜", "水曜", "木曜", "金曜", "土曜", "日曜"]
    rows = [
        (audio_path(name), f"{days[n % 7]}は、{n}度です。", f"{days[n % 7]}は{n}どです")
        for n, name in enumerate(SENTENCES[:12])
    ]
    for name, part in {"a": rows[:8], "b": rows[8:], "c": []}.items():
        forms.table(tmp_path / f"csv/{name}.csv", part)
    texts = [text for row in rows for text in row[1:]]
    model = owsm_models.make("v3.1", tmp_path / "model", texts, padded(speech(SENTENCES[0]), 5))
    (model / "exp/1epoch.pth").write_bytes(b"not needed")
    options = ["--model", "lab/speech", "--workdir", "work", "--set", "epochs=1"]
    options += ["--set", "beam_size=2", "--set", "decode.ctc_weight=0.3", "--nj", 1]
    with serving(model, tmp_path / "cache") as (hub, asked):
        result = call(tmp_path, ROOT / "egs/owsm_csv/run.sh", *options, CSV_DIR="csv", **hub)
    assert result.returncode == 0, result.stderr
    assert "lang_sym='<jpn>'" in result.stdout and "CER" in result.stdout
    assert "Exports: " in result.stdout
    assert not any("1epoch" in path for path in asked)
    chosen = experiment(tmp_path / "work")
    assert read_json(chosen.folder / "results.json")["sets"]["test"]["tuned"]["metric"] == "cer"
    assert set(read_values(chosen.data / "train/text.ctc").values()) < {row[2] for row in rows}


def test_settings_that_a_model_would_ignore_are_refused(tmp_path, few, small_owsm, mini):
    for model, setting, message in [
        (mini, "decode.ctc_weight=0.3", "ctc_weight: .* no use"),
        (mini, "engine=espnetez", r"is trained by asrtune\."),
        (small_owsm("ctc"), "beam_size=2", "greedily"),
        (small_owsm("v4"), "engine_conf.optim=sgd", "Set `engine` too"),
    ]:
        with pytest.raises(UserError, match=message):
            experiment(tmp_path, setting, data=few, lang="it", model=model)


def test_other_families_run_without_espnet_and_owsm_asks_for_it(tmp_path, few, small_owsm, mini):
    for name in ("espnet", "espnet2", "espnetez"):
        forms.write(tmp_path / f"absent/{name}.py", "raise ImportError('absent')")
    options = ["--data", few, "--lang", "it", "--stop_stage", 2]
    absent = {"PYTHONPATH": str(tmp_path / "absent")}
    assert run_sh(tmp_path, *options, "--model", mini, **absent).returncode == 0
    result = run_sh(tmp_path, *options, "--model", small_owsm("v4"), **absent)
    assert "need ESPnet" in result.stderr and "Traceback" not in result.stderr
    assert result.returncode == 1
