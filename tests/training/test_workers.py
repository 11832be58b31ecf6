"""The processes that load audio, and what several ranks need of a step."""

import pickle
from types import SimpleNamespace

import pytest
import torch
from torch.utils._pytree import tree_leaves

from asrtune.config import LoraConfig, TrainConfig
from asrtune.decoding.device import start_accelerator
from asrtune.experiment.phases import read_phases
from asrtune.models.ctc.family import Ctc
from asrtune.stages import train
from asrtune.training import distributed, memory, trainer, workers
from asrtune.training.loader import StepDataset
from asrtune.training.sampler import WindowSampler
from asrtune.training.weights import make_trainable
from helpers import experiment, run_stages

CPU = torch.device("cpu")


@pytest.fixture
def steps_for(tmp_path, corpus):
    def steps_for(folder):
        options = {"data": corpus, "lang": "it", "model": folder, "method": "full"}
        chosen = experiment(tmp_path, "max_steps=4", "augment={}", **options)
        run_stages(chosen, "prepare", "stats")
        train.begin(chosen)
        (phase,) = read_phases(chosen)
        model = chosen.family.load_model(folder, {}, chosen.vocabulary)
        return StepDataset(
            WindowSampler(phase.examples, model.target_encoder, phase.config, phase.schedule),
            model,
            60,
        )

    return steps_for


def tensors(step):
    return [leaf for leaf in tree_leaves(step) if isinstance(leaf, torch.Tensor)]


@pytest.mark.parametrize("kind", ["whisper", "w2v-bert", "granite", "v3.1", "ctc"])
def test_a_worker_is_sent_little_and_renders_the_same_step(steps_for, request, kind):
    """More than a pipe holds would make each worker's start wait for the one before."""
    maker = {"whisper": "mini", "v3.1": "small_owsm", "ctc": "small_owsm"}.get(kind, "small_ctc")
    folder = request.getfixturevalue(maker)
    steps = steps_for(folder if kind == "whisper" else folder(kind))
    wanted, sent = tensors(steps[1]), pickle.dumps(steps)
    assert len(sent) < 16_000
    torch.testing.assert_close(tensors(pickle.loads(sent)[1]), wanted, atol=0, rtol=0)


def test_workers_are_as_many_as_shared_memory_has_room_for(steps_for, mini, monkeypatch, capsys):
    steps, counts = steps_for(mini), []
    size = sum(tensor.nbytes for tensor in tensors(steps[0]))
    monkeypatch.setattr(workers, "DataLoader", lambda _, **given: [given["num_workers"]])
    for room, ranks in [(100, 1), (13, 1), (13, 2), (1, 1)]:
        free = SimpleNamespace(free=room * size)
        monkeypatch.setattr(workers.shutil, "disk_usage", lambda _, free=free: free)
        monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
        counts += workers.load_steps(steps, range(4), 4, CPU)
        assert ("--shm-size" in capsys.readouterr().out) == (counts[-1] < 4)
    assert counts == [4, 2, 1, 0]


@pytest.mark.parametrize(
    ("kind", "lora", "conf", "used"),
    [
        ("wav2vec2", None, {}, True),
        ("wav2vec2", LoraConfig(), {}, True),
        ("wav2vec2", None, {"layerdrop": 0.01}, False),
        ("conformer", None, {}, False),  # which has a positional convolution that it never calls
    ],
)
def test_ranks_look_for_unused_weights_only_where_there_are_any(small_ctc, kind, lora, conf, used):
    model = Ctc().load_model(small_ctc(kind), conf)
    make_trainable(model, TrainConfig(lora=lora))
    assert memory.uses_every_weight(model, start_accelerator(False), "it") == used


def test_ranks_agree_on_stopping_only_when_they_read_their_losses(
    tmp_path, corpus, mini, monkeypatch
):
    """On GPUs, agreeing waits for the device. This process acts as one of two ranks."""
    monkeypatch.setitem(trainer._UNREAD_STEPS, "cpu", 10)
    agree, asked = trainer.Trainer._agree, []

    def as_one_of_two(self, is_late):
        with monkeypatch.context() as patch:
            patch.setattr(distributed, "world_size", lambda: 2)
            patch.setattr(
                distributed, "all_reduce_ints", lambda *_: asked.append(self._state.step) or [0, 0]
            )
            return agree(self, is_late)

    monkeypatch.setattr(trainer.Trainer, "_agree", as_one_of_two)
    settings = ["max_steps=17", "validate_every_steps=99", "batch_seconds=2"]
    chosen = experiment(tmp_path, *settings, data=corpus, lang="it", model=mini, max_eval_clips=1)
    run_stages(chosen, "prepare", "stats", "train")
    assert asked == [1, 2, 3, 4, 5, 15, 17]
