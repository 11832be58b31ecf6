import math
from types import SimpleNamespace

import pytest
import torch
from accelerate.state import AcceleratorState
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from asrtune.config import TrainConfig
from asrtune.decoding.device import start_accelerator
from asrtune.errors import UserError
from asrtune.models.targets import TargetEncoder
from asrtune.models.whisper.family import Whisper
from asrtune.models.whisper.model import WhisperAsrModel
from asrtune.scoring.error_rate import score
from asrtune.training import forecast, memory
from asrtune.training.checkpoints import Checkpoints, RunState, Validation
from asrtune.training.examples import Example
from asrtune.training.loader import StepDataset
from asrtune.training.updater import Updater
from asrtune.training.validation import choose
from asrtune.training.weights import make_trainable
from helpers import STAGES, dying_while_saving, experiment, read_json, run_stages, sampler


@pytest.fixture
def prepared(tmp_path, corpus, mini):
    def prepared(*overrides, **options):
        options = {"data": corpus, "lang": "it", "model": mini, **options}
        chosen = experiment(tmp_path, "batch_seconds=8", "lr=1e-2", *overrides, **options)
        run_stages(chosen, "prepare", "stats")
        return chosen

    return prepared


def trained(chosen):
    run_stages(chosen, "train")
    return load_file(chosen.folder / "model/model.safetensors")


def saved_steps(chosen):
    return sorted(int(path.name[5:]) for path in chosen.folder.glob("checkpoints/step-*"))


def model_and_steps(chosen, micro_batch_seconds):
    model = Whisper().load_model(chosen.source.folder, {})
    make_trainable(model, chosen.train)
    examples = [
        Example(u, model.target_encoder.measure(u.text, "it").needed)
        for u in chosen.utterances("train")
    ]
    plan = sampler(examples, model.target_encoder, chosen.train, 1)
    return model, StepDataset(plan, model, micro_batch_seconds)


def first_step(chosen, micro_batch_seconds, checkpointing=False):
    """The loss, the gradient's norm, the number of passes, and every gradient."""
    model, steps = model_and_steps(chosen, micro_batch_seconds)
    model.activation_checkpointing = checkpointing
    passes, gradients = steps[0], {}
    for name, p in model.named_parameters():
        if p.requires_grad:
            p.register_post_accumulate_grad_hook(
                lambda p, name=name: gradients.update({name: p.grad.clone()})
            )
    loss, norm = (
        Updater(model, start_accelerator(False, "fp32"), chosen.train).step(passes, 1e-3).tolist()
    )
    return loss, norm, len(passes), gradients


@pytest.mark.parametrize("method", ["lora", "full"])
def test_accumulation_equals_one_large_batch(prepared, method):
    chosen = prepared(method=method)
    whole, cut = first_step(chosen, 1000), first_step(chosen, 5)
    assert whole[2] == 1 and cut[2] > 4
    assert cut[:2] == pytest.approx(whole[:2], rel=1e-4)
    torch.testing.assert_close(cut[3], whole[3], atol=1e-6, rtol=1e-3)


def test_activation_checkpointing_keeps_the_gradient_of_adapters_behind_frozen_layers(prepared):
    chosen = prepared()
    recomputed = first_step(chosen, 60, checkpointing=True)[3]
    torch.testing.assert_close(recomputed, first_step(chosen, 60)[3])
    assert recomputed["network.model.encoder.layers.0.fc1.lora_B.default.weight"].any()


@pytest.mark.parametrize("method", ["lora", "full"])
def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(prepared, method):
    settings = ["max_steps=8", "model_conf.dropout=0.1", "augment={}", "checkpoint_minutes=0"]
    settings += ["windows.bpe_dropout=0.2", "model_conf.activation_dropout=0.1"]
    unbroken = trained(prepared(*settings, method=method, tag="unbroken"))
    chosen = prepared(*settings, method=method)
    with dying_while_saving(5):
        trained(chosen)
    resumed = trained(prepared(*settings, "workers=1", method=method))
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
    assert (
        read_json(chosen.folder / "train.json").items()
        >= {"resumed_from_step": 4, "steps": 8}.items()
    )


def test_a_lasting_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(
    prepared, monkeypatch
):
    chosen = prepared("max_steps=20", "validate_every_steps=2", "micro_batch_seconds=999")
    forward, calls = WhisperAsrModel.forward, []

    def failing(self, inputs):
        calls.extend([1] * self.training)
        return forward(self, inputs) * (torch.nan if len(calls) == 1 or len(calls) > 4 else 1)

    monkeypatch.setattr(WhisperAsrModel, "forward", failing)
    with pytest.raises(UserError, match=r"not been finite since step 5.*step-0000004"):
        trained(chosen)
    assert saved_steps(chosen) == [2, 4]
    weights = Checkpoints(chosen.folder / "checkpoints", 3).weights([4])
    assert all(tensor.isfinite().all() for tensor in weights.values())


def test_a_loss_scaler_skips_an_overflow_and_its_scale_is_saved(prepared):
    """The fp16 path's bookkeeping, with a scaler on the CPU."""
    chosen, accelerator = prepared(method="full"), start_accelerator(False, "fp32")
    accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, backoff_factor=2.0**-120)
    accelerator.native_amp, accelerator.state._mixed_precision = True, "fp16"
    model, steps = model_and_steps(chosen, 60)
    updater, weight = Updater(model, accelerator, chosen.train), model.network.proj_out.weight
    before = weight.clone()
    loss, norm = updater.step(steps[0], 1e-3)
    assert math.isfinite(loss) and not math.isfinite(norm) and torch.equal(weight, before)
    assert updater.state_dict()["scaler"]["scale"] == 128
    scaled = tuple(updater.step(steps[0], 1e-3).tolist())
    assert not torch.equal(weight, before)
    AcceleratorState._reset_state(reset_partial_state=True)
    assert scaled == pytest.approx(first_step(chosen, 60)[:2], rel=0.02)


def test_a_run_that_learns_nothing_stops_early_and_says_so(prepared, capsys):
    chosen = prepared(
        "lr=1e-12", "max_steps=50", "validate_every_steps=1", "patience=2", "keep_best=1"
    )
    assert trained(chosen)
    summary = read_json(chosen.folder / "train.json")
    assert summary.items() >= {"steps": 3, "stopped_early": True, "improved": False}.items()
    assert "No gain: no checkpoint beats the base model" in capsys.readouterr().out
    curves = EventAccumulator(str(chosen.folder / "tensorboard")).Reload()
    for name in ("train/loss", "train/lr", "valid/wer"):
        assert [point.step for point in curves.Scalars(name)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("base", "steps"), [(50, [1, 2]), (25, [1]), (5, [1])], ids=["average", "runner-up", "no gain"]
)
def test_the_choice_is_confirmed_with_the_full_window(tmp_path, base, steps):
    """A model of one weight, whose error rates are set by that weight and by the window."""
    rates = {"abridged": {1: 21, 2: 20, 9: 60, 1.5: 19}, "full": {1: 22, 2: 28, 9: 70, 1.5: 30}}
    network = torch.nn.Linear(1, 1, bias=False)
    model = SimpleNamespace(network=network, target_encoder=TargetEncoder, renamed=dict)
    store, state = Checkpoints(tmp_path, keep_best=3), RunState()
    for state.step in (1, 2, 9):
        state.validations.append(Validation(state.step, rates["abridged"][state.step], 0))
        store.save(state, {"weight": torch.tensor([[float(state.step)]])}, {})

    def scored(errors):
        return score({"u": "a " * 100}, {"u": "a " * (100 - errors)}, "en")

    validator = SimpleNamespace(
        runtime=SimpleNamespace(model=model),
        run=lambda fit: scored(rates[fit][model.network.weight.item()]),
    )
    assert choose(validator, store, state, TrainConfig(), scored(base)).steps == steps
    assert model.network.weight.item() == sum(steps) / len(steps)


def test_the_best_checkpoints_and_the_latest_are_kept_and_averaged(tmp_path):
    store, state = Checkpoints(tmp_path, keep_best=2), RunState()
    for state.step, error in enumerate([30, 10, 20, 40, 50], 1):
        state.validations.append(Validation(state.step, error, 0))
        store.save(state, {"w": torch.tensor([float(state.step)])}, {})
    assert sorted(tmp_path.iterdir()) == [store.path(step) for step in (2, 3, 4, 5)]
    store.tidy(state)
    assert sorted(tmp_path.iterdir()) == [store.path(step) for step in (2, 3, 5)]
    assert store.latest() == state
    assert store.weights([2, 3, 5])["w"].item() == pytest.approx(10 / 3)


@pytest.mark.parametrize("method", ["lora", "full"])
def test_frozen_weights_stay_as_they_were(prepared, mini, method):
    freezing = ["freeze_layers=1", "freeze=['*decoder.layers.1.*']"]
    after = trained(prepared("max_steps=2", "precision=bf16", *freezing, method=method))
    before = load_file(mini / "model.safetensors")
    changed = " ".join(
        name for name in before if not torch.equal(before[name].float(), after[name])
    )
    assert "encoder.layers.1.fc1" in changed and "decoder.layers.0.fc1" in changed
    for frozen in ("conv1", "encoder.embed_positions", "encoder.layers.0", "decoder.layers.1"):
        assert frozen not in changed


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("freeze=[nothing]", "no weight matches"),
        ("freeze=['*']", "no weight to train"),
        ("freeze_layers=9", "only 2 layers"),
        ("lora.targets=[fc1, query]", "no layer query"),
        ("lora.targets=[proj_out]", "no layer proj_out"),
        ("precision=fp16", "needs a GPU"),
    ],
)
def test_settings_that_the_model_cannot_meet_are_named(prepared, override, message):
    with pytest.raises(UserError, match=message):
        trained(prepared(override))


def test_activations_are_recomputed_only_where_memory_demands_it(prepared, monkeypatch):
    chosen, accelerator = prepared(), start_accelerator(False)
    model = Whisper().load_model(chosen.source.folder, {})
    make_trainable(model, chosen.train)
    for free, seconds, recomputed in [(1e10, 60, False), (1e6, 30, True)]:
        monkeypatch.setattr(memory, "free_bytes", lambda device, free=free: free)
        assert memory.fit_memory(model, accelerator, chosen.train, "it") == seconds
        assert model.activation_checkpointing == recomputed


@pytest.mark.parametrize(
    ("most", "seconds", "recomputed"), [(2, 60, False), (1, 30, False), (0, 30, True)]
)
def test_the_worst_pass_is_tried_and_shrunk_until_it_fits(
    prepared, monkeypatch, most, seconds, recomputed
):
    """The GPU's path, on a CPU that is made to run out of memory."""
    chosen, accelerator, forward = prepared(), start_accelerator(False), WhisperAsrModel.forward
    model = Whisper().load_model(chosen.source.folder, {})
    make_trainable(model, chosen.train)

    def limited(self, inputs):
        if self.training and len(inputs[0][0].audio) > most + self.activation_checkpointing:
            raise torch.OutOfMemoryError
        return forward(self, inputs)

    monkeypatch.setattr(WhisperAsrModel, "forward", limited)
    monkeypatch.setattr(memory, "_TRIED_ON", ("cpu",))
    assert memory.fit_memory(model, accelerator, chosen.train, "it") == seconds
    assert model.activation_checkpointing == recomputed
    assert all(p.grad is None for p in model.parameters())
    most = -1
    with pytest.raises(UserError, match="too little memory for one window"):
        memory.fit_memory(model, accelerator, chosen.train, "it")


def test_a_long_run_on_a_cpu_suggests_a_smaller_model(capsys):
    for seconds, on_cpu, suggested in [(9000, True, True), (9000, False, False), (60, True, False)]:
        forecast.announce(seconds, 10, on_cpu)
        assert ("smaller --model" in capsys.readouterr().out) == suggested


def test_only_stages_whose_inputs_changed_run_again_and_old_output_is_kept(prepared):
    chosen = prepared("max_steps=1", "windows.mode=padded")
    assert run_stages(chosen, *STAGES) == ["train", "decode", "score"]
    assert run_stages(chosen, *STAGES) == []
    assert run_stages(experiment(chosen.workdir, "beam_size=2"), *STAGES) == ["decode", "score"]

    longer = experiment(chosen.workdir, "max_steps=2")
    with pytest.raises(UserError, match=r"Stage 3 \(train\) ran with other settings"):
        run_stages(longer, "decode")
    assert run_stages(longer, "train") == ["train"]
    assert saved_steps(longer) == [2] and not (longer.folder / "results.json").exists()
    kept = {path.name for path in (chosen.folder / "previous/2").iterdir()}
    assert kept >= {"model", "checkpoints", "decode", "results.json"}


def test_blanks_never_outrank_misspelt_words_and_their_wait_is_no_lack_of_gain():
    state = RunState(validations=[Validation(step, 100, 100) for step in range(9)])
    assert state.validations_without_gain == 0
    state.validations.insert(5, misspelt := Validation(20, 104, 45))
    assert state.best(1) == [misspelt] and state.validations_without_gain == 4
