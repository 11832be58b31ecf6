import pytest

from asrtune.config import TrainConfig
from asrtune.errors import UserError
from asrtune.experiment.options import configure
from asrtune.files import FORMAT, read_record
from asrtune.layering import build, read_layer
from helpers import ROOT, TINY, experiment, run_stages


@pytest.fixture
def prepared(tmp_path, corpus):
    chosen = experiment(tmp_path, "epochs=2", data=corpus, lang="ita", model=TINY, method="full")
    run_stages(chosen, "prepare")
    return chosen


def test_with_nothing_given_the_demo_runs_in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chosen = configure(ROOT, [])
    assert (chosen.workdir, chosen.options.recipe) == (ROOT / "egs/demo", ROOT / "egs/demo")
    assert not list(tmp_path.iterdir())


def test_a_run_without_data_continues_the_last_one(tmp_path, prepared):
    assert prepared.tag == "whisper-tiny_full_it"
    assert experiment(tmp_path) == prepared
    changed = experiment(tmp_path, "seed=1")
    assert (changed.tag, changed.train.epochs, changed.train.seed) == (prepared.tag, 2, 1)
    assert experiment(tmp_path, method="lora").tag == "whisper-tiny_lora_it"
    assert experiment(tmp_path, tag="other").options.data == prepared.options.data


def test_a_run_with_data_inherits_nothing(tmp_path, prepared, corpus):
    fresh = experiment(tmp_path, data=corpus, lang="it", model=TINY)
    assert (fresh.method, fresh.train.epochs) == ("lora", None)


def test_settings_are_the_preset_then_the_file_then_each_override(tmp_path, prepared):
    (tmp_path / "t.yaml").write_text("lr: 1e-4\nseed: 3\nlora: {rank: 4}\n")
    overrides = ["seed=5", "beam_size=2", "decode.batch_seconds=60"]
    chosen = experiment(tmp_path, *overrides, method="lora", train_config=tmp_path / "t.yaml")
    assert (chosen.train.lr, chosen.train.seed, chosen.train.lora.rank) == (1e-4, 5, 4)
    assert chosen.train.lora.alpha == 32
    assert (chosen.decode.beam_size, chosen.decode.batch_seconds) == (2, 60)


@pytest.mark.parametrize("preset", sorted(ROOT.glob("conf/train_*.yaml")), ids=lambda p: p.stem)
def test_a_preset_shows_the_documented_defaults(preset):
    layer = read_layer(preset)
    assert layer[1].keys() >= {"epochs", "lr", "batch_seconds", "patience", "lora"}
    expected = {"lora": {}} if preset.stem.endswith("lora") else {}
    expected |= {"windows": {"packed_share": 0}} if "owsm" in preset.stem else {}
    expected |= {"schedule": "constant"} if preset.stem == "train_owsm_lora" else {}
    assert build(TrainConfig, [layer]).model_dump(exclude_defaults=True) == expected


def test_no_is_norwegian_where_text_is_wanted(tmp_path, prepared):
    train = experiment(tmp_path, "model_conf.lang_token=no", "activation_checkpointing=no").train
    assert (train.model_conf, train.activation_checkpointing) == ({"lang_token": "no"}, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"set": "epoch=3"}, "--set epoch=3: epoch: no such key"),
        ({"set": "windows.mode=fast"}, "windows.mode: Input should be 'mixed' or 'padded'"),
        ({"set": "model_conf.dropuot=0.1"}, "dropuot: no such key"),
        ({"set": "lr=.nan"}, "lr: Input should be a finite number"),
        ({"set": "epochs"}, "key=value"),
        ({"set": "lora.rank=4"}, "does not agree with --method full"),
        ({"lang": "Italian"}, "not an ISO 639"),
        ({"method": "half"}, "'lora' or 'full'"),
        ({"tag": "../up"}, "--tag"),
        ({"model": "/no/such/folder"}, "not a folder"),
        ({"model": ROOT / "conf"}, "not a model of a supported family"),
        ({"test_data": "t.csv"}, "nothing to train on"),
        ({"data": "t.csv"}, "--lang"),
    ],
)
def test_a_mistake_is_named_before_any_work(tmp_path, prepared, options, message):
    with pytest.raises(UserError, match=message):
        experiment(tmp_path, **options)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "r.json").write_text(f'{{"format": {FORMAT + 1}}}')
    with pytest.raises(UserError, match="newer asrtune"):
        read_record(tmp_path / "r.json")


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    "content", ["a: " + "[" * 50_000, "a: &a {b: *a}", ALIASES, "#" * 100_001], ids=range(4)
)
def test_a_config_past_the_limits_is_refused(tmp_path, content):
    (tmp_path / "c.yaml").write_text(content)
    with pytest.raises(UserError, match=r"nests more than 20 deep|over 100,000 bytes"):
        experiment(tmp_path, data="x.csv", lang="it", model=TINY, train_config=tmp_path / "c.yaml")
