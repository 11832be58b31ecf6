"""Two ranks against one."""

import os

import pytest
import torch
from safetensors.torch import load_file

from asrtune.experiment.finetune import FineTuning
from asrtune.stages import train
from asrtune.training import distributed
from asrtune.training.signals import Stop, Stopped
from helpers import SENTENCES, experiment, read_json, run_stages, write_corpus

FAMILIES = ("whisper", "ctc", "owsm")
SETTINGS = (
    "max_steps=4",
    "validate_every_steps=2",
    "lr=1e-3",
    "micro_batch_seconds=6",
    "keep_best=1",
    "precision=fp32",
)


class StopAtStep3(Stop):
    """As if a signal reached the last rank alone."""

    def __init__(self, chosen):
        self._folder, self._deferred = chosen.folder, False

    @property
    def signal(self):
        state = self._folder / "checkpoints/step-0000002/state.json"
        return int(
            distributed.rank() == distributed.world_size() - 1
            and state.exists()
            and bool(read_json(state)["validations"])
        )


def as_rank(number, meeting, runs):
    ranks = {"RANK": number, "LOCAL_RANK": number, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    os.environ |= {name: str(value) for name, value in ranks.items()} | {"GLOO_SOCKET_IFNAME": "lo"}
    with distributed.process_group(meeting, number, 2, on_gpu=False):
        for name, chosen in runs.items():
            if name == "2 then 1":
                with pytest.raises(Stopped):
                    FineTuning(chosen, StopAtStep3(chosen)).run()
            else:
                FineTuning(chosen, Stop()).run()


@pytest.fixture(scope="module")
def runs(tmp_path_factory, mini, small_ctc, small_owsm):
    """All those on two ranks share one start of the processes."""
    folder = tmp_path_factory.mktemp("ranks")
    corpus = write_corpus(
        folder / "c.csv", SENTENCES[5:17], ["train"] * 8 + ["valid"] * 3 + ["test"]
    )
    models = dict(zip(FAMILIES, [mini, small_ctc("wav2vec2"), small_owsm("v3.1")], strict=True))

    def begun(family, name, *overrides):
        overrides += ("model_conf.mask_time_prob=0",) * (family == "ctc")
        # The CTC model's steps hold one clip or two, so a rank is often left with none.
        overrides += (f"batch_seconds={3 if family == 'ctc' else 8}",)
        options = {"data": corpus, "lang": "it", "model": models[family], "method": "full"}
        chosen = experiment(folder, *SETTINGS, *overrides, tag=f"{family}_{name}", **options)
        run_stages(chosen, "prepare", "stats")
        train.begin(chosen)
        return chosen

    sharded = "shard_optimizer=yes"
    two = {(f, "plain"): begun(f, "plain") for f in FAMILIES}
    two |= {(f, "sharded"): begun(f, "sharded", sharded) for f in FAMILIES}
    two |= {name: begun("whisper", name[0], sharded) for name in ("1 then 2", "2 then 1")}
    with pytest.raises(Stopped):
        FineTuning(two["1 then 2"], StopAtStep3(two["1 then 2"])).run()
    torch.multiprocessing.spawn(as_rank, (folder / "meeting", two), nprocs=2)
    one = {family: begun(family, "alone") for family in FAMILIES}
    for chosen in [*one.values(), two["2 then 1"]]:
        run_stages(chosen, "train")
    return one | two


def assert_alike(first, second):
    last = "checkpoints/step-0000004/weights.safetensors"
    mine, theirs = (load_file(run.folder / last) for run in (first, second))
    torch.testing.assert_close(mine, theirs, atol=2e-4, rtol=0)
    assert torch.cat([(mine[k] - theirs[k]).flatten() for k in mine]).abs().mean() < 1e-6


@pytest.mark.parametrize("how", ["plain", "sharded"])
@pytest.mark.parametrize("family", FAMILIES)
def test_two_ranks_give_the_weights_of_one(runs, family, how):
    assert_alike(runs[family, how], runs[family])
    summaries = [read_json(runs[key].folder / "train.json") for key in [(family, how), family]]
    assert summaries[0]["valid"] == summaries[1]["valid"]
    assert summaries[0]["valid"]["tuned"]["utterances"] == 3


@pytest.mark.parametrize("name", ["1 then 2", "2 then 1"])
def test_a_checkpoint_resumes_on_another_number_of_ranks(runs, name):
    assert read_json(runs[name].folder / "train.json")["resumed_from_step"] == 3
    assert_alike(runs[name], runs["whisper"])
