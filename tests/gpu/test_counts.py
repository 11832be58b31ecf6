"""What the host launches and waits for. Python's launches set the pace of a large GPU, so their
number stands in for its speed. Only the pretend device counts them; tests/test_gpu.py runs this."""

import pytest
import torch
from accelerate.utils import send_to_device

from asrtune.config import DecodeConfig
from asrtune.decoding.torch_runtime import TorchRuntime
from asrtune.models.seq2seq import repetition
from helpers import TINY
from on_device import clips, load, ready_to_train, windows
from pretend_cuda import counting


@pytest.fixture(scope="module")
def deep(miniature):
    """With the twelve layers of whisper-small."""
    return miniature(TINY, layers=12)


def third_step(model, batch, **options):
    """The first step makes the optimiser's state, and the second may record a graph."""
    _, updater = ready_to_train(model, **options)
    for _ in range(2):
        updater.step([batch], 1e-3)
    with counting() as tally:
        updater.step([batch], 1e-3)
    return tally


@pytest.mark.parametrize(
    ("precision", "graphs", "most"),
    [("bf16", False, 4432 * 2 / 3), ("fp16", False, 4432 * 2 / 3), ("bf16", True, 300)],
)
def test_a_lora_step_of_six_groups_takes_few_operators(deep, precision, graphs, most):
    model = load(deep)
    batch = model.collate(windows(2, 2, 3, 3, 4, 4, 5, 5) + windows(6, 6, 7, 7, silence_phase=0.5))
    tally = third_step(model, batch, precision=precision, cuda_graphs=graphs)
    assert (tally.ops["convolution"], tally.ops["graph"]) == (2 * 6, graphs)
    assert tally.ops.total() <= most
    assert not tally.waits


@pytest.mark.parametrize(
    ("kind", "method", "search", "timed"),
    [
        ("whisper", "lora", {}, False),
        ("whisper", "full", {}, False),
        ("whisper", "lora", {"beam_size": 3}, False),
        ("whisper", "full", {}, True),
        ("owsm", "lora", {"beam_size": 2, "ctc_weight": 0.3}, False),
    ],
)
def test_a_token_casts_no_weight_and_eight_wait_once(
    mini, small_owsm, monkeypatch, kind, method, search, timed
):
    """By the difference between texts of 8 tokens and of 24. Random weights end none sooner."""
    monkeypatch.setattr(repetition, "repeats", lambda tokens: False)
    model, tallies = load(mini if kind == "whisper" else small_owsm("v3.1")), []
    accelerator, _ = ready_to_train(model, method)
    decoder = TorchRuntime(model, accelerator, DecodeConfig(**search))
    for tokens in (8, 24):
        model.target_encoder.max_positions = tokens + len(model.target_encoder.prefix("it", timed))
        with counting() as tally:
            (decoder.transcribe_timed if timed else decoder.transcribe)(clips(2, 3, 3), "it")
        tallies.append(tally)
    short, long = tallies
    assert long.ops["topk"] == 3 * short.ops["topk"]
    assert long.weight_casts == short.weight_casts
    assert long.waits.total() - short.waits.total() == 16 / 8
    if kind == "whisper":  # each layer has eight products, and an adapter would add two to each
        products = (long.ops - short.ops)["addmm"] + (long.ops - short.ops)["mm"]
        assert products == 16 * (2 * 8 + 1)


@pytest.mark.parametrize("kind", ["wav2vec2", "mms"])
def test_a_wav2vec2_step_grows_with_its_groups_and_waits_only_for_the_loss(small_ctc, kind):
    tallies = []
    for count in (2, 12):
        model = load(small_ctc(kind))
        lengths = [longest - n / 97 for longest in (2, 4) for n in range(count)]
        tallies.append(third_step(model, model.collate(windows(*lengths)), method="full"))
    assert tallies[0].ops == tallies[1].ops
    kinds = {place.split()[0] for place in tallies[1].waits}
    assert kinds == {"_ctc_loss", "_ctc_loss_backward"} and tallies[1].waits.total() == 4


@pytest.mark.parametrize("kind", ["mms", "owsm"])
def test_convolutions_meet_few_lengths(small_ctc, small_owsm, kind):
    """cuDNN makes a plan for each new shape."""
    model = load(small_owsm("v4") if kind == "owsm" else small_ctc(kind))
    accelerator, _ = ready_to_train(model)
    shapes = set()
    for n in range(10):
        (window,) = windows(4 if kind == "owsm" else 3.1 + n / 200)
        window.audio[round((3.1 + n / 200) * 16000) :] = 0
        with counting() as tally, torch.no_grad(), accelerator.autocast():
            model(send_to_device(model.collate([window]).inputs, accelerator.device))
        shapes.add(frozenset(tally.convolutions))
    assert len(shapes) == 1
