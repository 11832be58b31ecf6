"""What makes a step fast, and that none of it changes the step."""

import sys
from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode

from asrtune.config import LoraConfig, TrainConfig
from asrtune.decoding.device import start_accelerator, use_fastest_matmul
from asrtune.models.attention import attend
from asrtune.models.lora import adapter_casting, halve_frozen
from asrtune.models.lora_linear import LoraLinear
from asrtune.models.ops import fused, plain_linear_layers
from asrtune.models.seq2seq.tensors import summed_cross_entropy
from asrtune.models.whisper.family import Whisper
from asrtune.models.window import TrainSegment, Window
from asrtune.training import trainer
from asrtune.training.updater import Updater
from asrtune.training.weights import make_trainable
from helpers import ROOT, call, experiment, run_stages, speech

LORA = TrainConfig(lora=LoraConfig())


@pytest.fixture
def model(mini):
    model = Whisper().load_model(mini, {})
    make_trainable(model, LORA)
    return model.train()


def batch(model, *seconds):
    audio = speech("demo-congrats")
    return model.collate(
        [Window(audio[: s * 16000], (TrainSegment("ciao " * s, 0, s),), "it") for s in seconds]
    )


def randomised_adapters(model):
    """Returns the trained weights. A new adapter has a zero in it, and would change nothing."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.detach().normal_(std=0.1)
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def gradients(loss, *inputs):
    return [loss.detach(), *torch.autograd.grad(loss, inputs)]


def test_the_chosen_matrix_library_still_computes_in_fp32():
    use_fastest_matmul()
    x = torch.randn(300, 400, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close((x @ x.T).double(), x.double() @ x.double().T, atol=1e-3, rtol=0)


@pytest.mark.parametrize("frames", [40, 600])
def test_plain_attention_in_bf16_is_attention(frames):
    torch.manual_seed(0)
    parts = [torch.randn(2, 3, frames, 16).requires_grad_() for _ in range(3)]
    bias, outer = torch.randn(1, 1, 1, frames), torch.randn(2, 3, frames, 16)
    ours = attend(*(part.bfloat16() for part in parts), bias, 0, False)
    stock = scaled_dot_product_attention(*parts, bias)
    found, wanted = ([x.float(), *torch.autograd.grad(x, parts, outer)] for x in (ours, stock))
    torch.testing.assert_close(found, wanted, atol=0.06, rtol=0.03)


def test_the_loss_and_its_gradient_are_the_stock_ones():
    torch.manual_seed(0)
    logits, targets = (30 * torch.randn(9, 500)).requires_grad_(), torch.randint(500, (9,))
    torch.testing.assert_close(
        gradients(summed_cross_entropy(logits, targets) / 7, logits),
        gradients(cross_entropy(logits, targets, reduction="sum") / 7, logits),
    )


def test_frozen_layers_kept_in_bf16_give_what_autocast_does(model):
    inputs, trained = batch(model, 2, 3).inputs, [p for p in model.parameters() if p.requires_grad]

    def step():
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(inputs)
        return gradients(loss, *trained)

    before = step()
    halve_frozen(model.network, torch.bfloat16)
    assert model.network.model.encoder.layers[0].fc1.weight.dtype == torch.bfloat16
    torch.testing.assert_close(step(), before, atol=0, rtol=0)


def test_a_few_graphs_serve_every_layer_and_length(model):
    graphs = []

    def count(graph, example):
        graphs.append(graph)
        return graph

    def compare(*seconds):
        inputs = batch(model, *seconds).inputs
        with fused(count), adapter_casting(model, torch.float32)():
            loss = model(inputs)
        torch.testing.assert_close(loss, model(inputs))

    compare(2, 3)
    first = len(graphs)
    compare(5, 1, 7)
    assert 2 <= first == len(graphs) <= 8


def test_a_step_reads_no_value_from_the_device(model):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            assert not {torch.Tag.data_dependent_output} & set(operation.tags), operation
            assert "nonzero" not in str(operation) and "masked_select" not in str(operation)
            return operation(*args, **(kwargs or {}))

    updater, passes = Updater(model, start_accelerator(False), LORA), [batch(model, 2, 3)]
    with Watch():
        outcome = updater.step(passes, 1e-3)
    assert outcome.isfinite().all()


def test_losses_that_are_read_late_give_the_same_run(tmp_path, corpus, mini, monkeypatch):
    models = []
    for steps in (1, 4):
        monkeypatch.setitem(trainer._UNREAD_STEPS, "cpu", steps)
        settings = ["max_steps=11", "validate_every_steps=99", "batch_seconds=2"]
        chosen = experiment(tmp_path, *settings, data=corpus, lang="it", model=mini, tag=steps)
        run_stages(chosen, "prepare", "stats", "train")
        models.append((chosen.folder / "model/model.safetensors").read_bytes())
    assert models[0] == models[1]


def test_the_benchmark_of_steps_needs_none_of_asrtunes_other_libraries():
    absent = ["av", "datasets", "kaldiio", "langcodes", "pyarrow", "pydantic", "soundfile", "soxr"]
    code = f"import sys, runpy; sys.modules.update(dict.fromkeys({absent})); "
    code += "runpy.run_module('steps', run_name='__main__')"
    options = ["--models", "whisper-toy", "--methods", "lora", "--batches", 1, "--steps", 1]
    result = call(ROOT / "benchmarks", sys.executable, "-c", code, *options, "--attention", "sdpa")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("| whisper-toy | lora |") == 3


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("frozen", [[], ["*encoder.layers.0*", "*fc1.lora_A*"]])
def test_the_short_lora_layer_gives_pefts_loss_and_gradients(mini, monkeypatch, together, frozen):
    model = Whisper().load_model(mini, {})
    make_trainable(model, TrainConfig(lora=LoraConfig(rank=4, alpha=12), freeze=frozen))
    trained, inputs = randomised_adapters(model), batch(model, 2, 3).inputs
    with adapter_casting(model, torch.float32)() if together else nullcontext():
        ours = gradients(model.train()(inputs), *trained)
    monkeypatch.delattr(LoraLinear, "forward")
    torch.testing.assert_close(ours, gradients(model(inputs), *trained), atol=1e-4, rtol=1e-3)


def test_lora_dropout_still_drops(mini):
    model = Whisper().load_model(mini, {})
    make_trainable(model, TrainConfig(lora=LoraConfig(dropout=0.5)))
    randomised_adapters(model)
    inputs = batch(model, 2).inputs
    assert model.train()(inputs) != model(inputs)


@torch.no_grad()
def test_adapters_are_merged_for_decoding_and_left_as_they_were(model):
    randomised_adapters(model)
    inputs, before = batch(model, 2).inputs, deepcopy(model.state_dict())
    unmerged = model(inputs)
    with plain_linear_layers(model, torch.float32):
        assert not [name for name in model.state_dict() if "lora" in name]
        torch.testing.assert_close(model(inputs), unmerged)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
