"""The GPU path, on a real GPU where there is one. tests/test_gpu.py runs this file."""

import io
import json
import sys

import pytest
import torch
import torch.distributed as dist
from accelerate.state import AcceleratorState
from safetensors.torch import load_file
from torch.testing._internal.distributed.fake_pg import FakeStore

from asrtune import api, cli
from asrtune.config import DecodeConfig
from asrtune.decoding import gpu, torch_runtime
from asrtune.decoding.device import start_accelerator
from asrtune.decoding.pipeline import Pipeline
from asrtune.decoding.torch_runtime import TorchRuntime
from asrtune.errors import UserError
from asrtune.models.whisper.model import WhisperAsrModel
from asrtune.training import memory
from helpers import (
    SENTENCES,
    STAGES,
    TINY,
    audio_path,
    dying_while_saving,
    experiment,
    read_json,
    run_stages,
    write_corpus,
)
from on_device import clips, load, ready_to_train, windows

FAMILIES = ["whisper", "wav2vec2", "v3.1", "ctc"]  # the last two are OWSM and OWSM-CTC
OTHER_KINDS = ["v4", "xls-r", "w2v-bert", "granite", "wavlm", "conformer"]


@pytest.fixture(scope="session")
def small(request):
    def small(kind):
        if kind == "whisper":
            return request.getfixturevalue("mini")
        is_owsm = kind in ("v3.1", "v4", "ctc")
        return request.getfixturevalue("small_owsm" if is_owsm else "small_ctc")(kind)

    return small


@pytest.fixture(scope="session")
def terse(miniature):
    """Random weights write until the positions run out, which is most of a short run's time."""
    return miniature(TINY, positions=40, layers=1)


@pytest.fixture
def prepared(tmp_path, small, terse, monkeypatch):
    monkeypatch.setitem(memory._MAX_MICRO_BATCH_SECONDS, "cuda", 30.0)  # for a quick trial
    splits = ["train"] * 8 + ["valid"] * 2 + ["test"] * 2
    corpus = write_corpus(tmp_path / "corpus.csv", SENTENCES[:12], splits)

    def prepared(kind, *settings, **options):
        model = terse if kind == "whisper" else small(kind)
        options = {"data": corpus, "lang": "it", "model": model, "ngpu": 1, **options}
        settings = ("max_steps=2", "batch_seconds=6", "workers=0", "checks=no", *settings)
        return experiment(tmp_path, *settings, **options)

    return prepared


def reset_accelerate():
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_step_has_the_loss_and_the_gradient_that_the_cpu_finds(small, kind, method, precision):
    outcomes = []
    for options in ({"use_gpu": False, "precision": "fp32"}, {"precision": precision}):
        reset_accelerate()
        model = load(small(kind))
        accelerator, updater = ready_to_train(model, method, **options)
        if accelerator.scaler:  # else the first steps would go into finding a scale
            accelerator.scaler._init_scale = 4.0
        outcomes.append(updater.step([model.collate(windows(3, 3, 2))], 1e-3).tolist())
    assert next(model.parameters()).is_cuda
    assert outcomes[1] == pytest.approx(outcomes[0], rel=0.05)


def gradients_of_steps(folder, method, steps, **settings):
    """The loss and the whole gradient of each step, with weights that stay as they are."""
    reset_accelerate()
    torch.manual_seed(0)
    model = load(folder)
    accelerator, updater = ready_to_train(model, method, **settings)
    if accelerator.scaler:
        accelerator.scaler._init_scale = 256.0
    trained, seen = [p for p in model.parameters() if p.requires_grad], []
    for parameter in trained:  # so that attention is sharp, and every adapter has a gradient
        parameter.data += 0.1 * torch.randn(parameter.shape).to(parameter.device)
    updater._adamw.register_step_pre_hook(
        lambda *_: seen.append(torch.cat([p.grad.flatten() for p in trained]).cpu())
    )
    losses = [float(updater.step(list(map(model.collate, step)), 0.0)[0]) for step in steps]
    return updater, losses, seen


@pytest.mark.parametrize(("method", "precision"), [("lora", "bf16"), ("full", "fp16")])
def test_replayed_passes_have_the_losses_and_gradients_of_launched_ones(mini, method, precision):
    def mixed(*lengths):
        return windows(*lengths) + windows(3, silence_phase=0.5)

    alike, larger = [mixed(2, 4), mixed(3, 3), mixed(1, 5)], windows(9, 8)
    steps = [alike[:1], alike[1:2], alike, [larger], [larger, alike[0]], alike[1:]]
    updater, losses, found = gradients_of_steps(
        mini, method, steps, precision=precision, cuda_graphs=True
    )
    _, wanted_losses, wanted = gradients_of_steps(mini, method, steps, precision=precision)
    assert len(updater._graphs._graphs) == 2
    assert losses == pytest.approx(wanted_losses, rel=2e-3)
    for gradient, right in zip(found, wanted, strict=True):
        assert (gradient - right).norm() < 0.02 * right.norm()


@pytest.mark.parametrize("fault", ["little is left", "recording does not fit"])
def test_passes_are_launched_where_graphs_would_take_too_much_memory(mini, monkeypatch, fault):
    steps, forward = [[windows(2, 3)]] * 4, WhisperAsrModel.forward
    _, _, wanted = gradients_of_steps(mini, "lora", steps)

    def greedy(self, inputs):
        loss = forward(self, inputs)
        if torch.cuda.is_current_stream_capturing():
            torch.empty(2**40, device=loss.device)
        return loss

    if fault == "little is left":
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (0, 0))
    else:
        monkeypatch.setattr(WhisperAsrModel, "forward", greedy)
    updater, _, found = gradients_of_steps(mini, "lora", steps, cuda_graphs=True)
    assert not updater._graphs
    assert (found[-1] - wanted[-1]).norm() < 0.02 * wanted[-1].norm()


@pytest.mark.parametrize(
    ("kind", "method", "precision"),
    [
        ("whisper", "lora", "fp16"),
        ("whisper", "full", "bf16"),
        ("wav2vec2", "lora", "bf16"),
        ("w2v-bert", "full", "fp16"),
        ("granite", "lora", "bf16"),
        ("v3.1", "lora", "bf16"),
        ("ctc", "full", "fp16"),
    ],
)
def test_stages_1_to_5_run(prepared, capsys, kind, method, precision):
    recomputed = f"activation_checkpointing={method == 'full'}"
    chosen = prepared(kind, f"precision={precision}", recomputed, method=method)
    assert run_stages(chosen, *STAGES) == list(STAGES)
    assert f"on cuda in {precision}" in capsys.readouterr().out
    summary = read_json(chosen.folder / "train.json")
    assert (summary["steps"], len(summary["validations"])) == (2, 1)
    assert read_json(chosen.folder / "results.json")["sets"]["test"]["tuned"]["utterances"] == 2


@pytest.mark.parametrize("kind", [*FAMILIES, *OTHER_KINDS])
def test_decoding_in_fp32_gives_the_text_of_the_cpu(small, kind, monkeypatch):
    """With random weights, half precision would change the text."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, texts = load(small(kind)), []
    if kind in ("whisper", "v3.1", "v4"):
        model.target_encoder.max_positions = 24
    for use_gpu in (False, True):
        reset_accelerate()
        accelerator = start_accelerator(use_gpu, "fp32")
        decode = TorchRuntime(model.to(accelerator.device), accelerator, DecodeConfig()).transcribe
        texts.append([found.text for found in decode(clips(3, 2, 3), "it")])
    assert texts[0] == texts[1]
    assert any(texts[0]) or kind in ("xls-r", "w2v-bert")  # which have no head yet


@pytest.mark.parametrize(
    ("kind", "search"),
    [("whisper", {"beam_size": 3}), ("v3.1", {"beam_size": 2, "ctc_weight": 0.3})],
)
def test_beams_timestamps_and_long_recordings_are_decoded(small, kind, search):
    model = load(small(kind))
    accelerator, _ = ready_to_train(model)
    model.target_encoder.max_positions = 16
    model.framing = model.framing._replace(full_frames=16) if kind == "v3.1" else model.framing
    decoder = TorchRuntime(model, accelerator, DecodeConfig(**search), identify=True)
    assert all(found.text and found.detected for found in decoder.transcribe(clips(2, 3), "it"))
    assert len(decoder.transcribe_timed(clips(30), "it")) == 1
    assert Pipeline(decoder, "it", 0)(*clips(31)).seconds == 31


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_an_interrupted_run_resumes(prepared, precision):
    settings = ["max_steps=4", "checkpoint_minutes=0", "lr=1e-3", f"precision={precision}"]
    settings += ["validate_every_steps=4"]
    unbroken, broken = (prepared("whisper", *settings, tag=tag) for tag in ("unbroken", "broken"))
    run_stages(unbroken, *STAGES[:3])
    with dying_while_saving(3):
        run_stages(broken, *STAGES[:3])
    run_stages(prepared("whisper", *settings, "workers=1", tag="broken"), "train")
    assert read_json(broken.folder / "train.json")["resumed_from_step"] == 2
    last = "checkpoints/step-0000004/weights.safetensors"
    first, second = (load_file(run.folder / last) for run in (unbroken, broken))
    # A real GPU adds in no fixed order, and Adam magnifies that where a gradient is near zero.
    assert torch.cat([(first[k] - second[k]).flatten() for k in first]).abs().mean() < 2e-5


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_sharded_optimiser_resumes(mini, precision):
    """As the first of two ranks, in a process group that sends nothing."""
    model = load(mini)
    _, updater = ready_to_train(model, precision=precision)
    passes = [model.collate(windows(2, 3))]
    updater.step(passes, 1e-3)
    torch.save(updater.state_dict(), file := io.BytesIO())
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        _, sharded = ready_to_train(load(mini), precision=precision, shard_optimizer=True)
        sharded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=True))
        assert sharded.step(passes, 1e-3).isfinite().all()
    finally:
        dist.destroy_process_group()
    assert {float(moments["step"]) for moments in sharded._adamw.state.values()} == {2}


def test_a_gradient_that_always_overflows_fp16_stops_the_run(prepared, monkeypatch):
    forward = WhisperAsrModel.forward

    def with_a_bad_gradient(self, inputs):
        loss = forward(self, inputs)
        loss.register_hook(lambda gradient: gradient * torch.inf)
        return loss

    monkeypatch.setattr(WhisperAsrModel, "forward", with_a_bad_gradient)
    settings = ["precision=fp16", "batch_seconds=2", "validate_every_steps=99"]
    with pytest.raises(UserError, match=r"overflows fp16.*skipped: 35 of 35"):
        run_stages(prepared("whisper", *settings, "max_steps=60"), *STAGES[:3])
    run_stages(chosen := prepared("whisper", *settings, "max_steps=3"), *STAGES[:3])
    assert read_json(chosen.folder / "train.json")["skipped_steps"] == 3


def test_decoding_batches_follow_free_memory_and_shrink_when_they_do_not_fit(mini, monkeypatch):
    model, sizes = load(mini), []
    accelerator, _ = ready_to_train(model, precision="fp32")
    model.target_encoder.max_positions = 8

    def batch_seconds(free, **search):
        monkeypatch.setattr(torch_runtime, "free_bytes", lambda device: free)
        return TorchRuntime(model, accelerator, DecodeConfig(**search)).batch_seconds

    assert batch_seconds(2e8) == pytest.approx(2 * batch_seconds(1e8))
    assert batch_seconds(2e8, beam_size=5) < batch_seconds(1e8) < batch_seconds(1e12) == 3840

    decoder, audio, transcribe = (
        TorchRuntime(model, accelerator, DecodeConfig()),
        clips(2) * 8,
        model.transcribe,
    )
    whole = decoder.transcribe(audio, "it")

    def limited(some, *options):
        sizes.append(len(some))
        if len(some) > most:
            raise torch.OutOfMemoryError
        return transcribe(some, *options)

    model.transcribe, most = limited, 2
    assert decoder.transcribe(audio, "it") == whole
    assert sizes == [8, 4, 2, 2, 2, 2] and decoder.batch_seconds == 4
    most = 0
    with pytest.raises(UserError, match="ran out of memory"):
        decoder.transcribe(audio, "it")


@pytest.mark.parametrize("kind", ["whisper", "wav2vec2", "ctc"])
def test_transcribe_uses_the_gpu(small, kind, capsys, monkeypatch):
    clip, model = str(audio_path(SENTENCES[0])), str(small(kind))
    options = ["--model", model, "--lang", "it", "--format", "json"]
    monkeypatch.setattr(sys, "argv", ["asrtune", "transcribe", *options, clip])
    cli.main()
    assert json.loads(capsys.readouterr().out)["text"]
    assert next(api.load(model, "it")._runtime.model.parameters()).is_cuda


def test_no_code_comes_from_the_hub_and_attention_makes_no_plans(mini, tmp_path, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)  # which run.sh sets, and a script may not
    for file in mini.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    config = read_json(mini / "config.json") | {
        "attn_implementation": "kernels-community/flash-attn"
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = load(tmp_path)
    ready_to_train(model)
    assert not model.train().network.use_kernels
    assert model.network.config._attn_implementation == "sdpa"
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_doctors_step_passes():
    (_, about, fault), *_ = gpu._findings()
    assert not fault and "took a training step" in about
