"""Phases of training, and weights for corpora and languages."""

from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import forms
from asrtune.errors import UserError
from asrtune.experiment.phases import PhasePlanner
from asrtune.models.whisper.family import Whisper
from asrtune.training.checkpoints import Checkpoints
from asrtune.training.examples import Examples
from asrtune.training.loader import WindowLoader
from asrtune.training.sampler import WindowSampler
from helpers import (
    ROOT,
    SENTENCES,
    STAGES,
    TINY,
    call,
    epoch,
    experiment,
    read_json,
    run_stages,
    write_corpus,
    write_recording,
)

PHASES = """
batch_seconds: 8
validate_every_steps: 2
phases:
  light: {lr: 1e-2, max_steps: 4}
  exact: {lr: 1e-3, max_steps: 4, filter: {min: {seconds: 2}}}
"""


@pytest.fixture
def phased(tmp_path, corpus, mini):
    def make(*overrides, **options):
        config = forms.write(tmp_path / "train.yaml", PHASES)
        options = {"data": corpus, "lang": "it", "model": mini, "train_config": config, **options}
        return experiment(tmp_path, *overrides, **options)

    return make


def test_a_phase_starts_from_the_best_of_the_one_before(phased):
    chosen = phased("phases.exact.lr=1e-30", "weight_decay=0")
    run_stages(chosen, *STAGES[:3])
    light, exact = (Checkpoints(chosen.folder / "checkpoints" / n, 3) for n in ("light", "exact"))
    best = light.weights([light.latest().best(1)[0].step])
    torch.testing.assert_close(exact.weights([4]), best, atol=1e-20, rtol=0)
    summary, stats = (read_json(chosen.folder / n) for n in ("train.json", "stats/stats.json"))
    assert [v["step"] for v in summary["validations"]] == [2, 4, 6, 8]
    assert summary["steps"] == stats["steps"] == 8 and summary["chosen_phase"] == "exact"
    assert min(summary["chosen_steps"]) > 4 == summary["phases"]["exact"]["steps"]
    assert stats["phases"][0]["clips"] == 12 > stats["phases"][1]["clips"]


def test_a_run_that_stops_in_its_second_phase_resumes_there(phased, monkeypatch):
    unbroken, chosen, save = phased(tag="unbroken"), phased(), Checkpoints.save
    run_stages(unbroken, *STAGES[:3])

    def die_at_the_end(self, state, *rest):
        if state.step == 4 and "exact" in str(self.path(0)):
            raise KeyboardInterrupt
        save(self, state, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "save", die_at_the_end)
        run_stages(chosen, *STAGES[:3])
    run_stages(chosen, "train")
    assert read_json(chosen.folder / "train.json")["resumed_from_step"] == 6
    last = "checkpoints/exact/step-0000004/weights.safetensors"
    weights = [load_file(run.folder / last) for run in (chosen, unbroken)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("lr=1", "every phase has its own lr. Write --set phases.light.lr=1"),
        ("phases.light.seed=1", "phases.light.seed: no such key"),
        ("phases={../out: {}}", "should match pattern"),
        ("weights.de=2", "de is no language or corpus here. There are: it"),
    ],
)
def test_mistakes_are_named(phased, override, message):
    with pytest.raises(UserError, match=message):
        run_stages(phased(override), "prepare", "stats")


def test_corpora_and_languages_are_heard_by_their_weights(tmp_path, corpus, mini):
    old = write_corpus(tmp_path / "old.csv", SENTENCES[20:36], ["train"] * 14 + ["valid", "test"])
    extra = write_corpus(
        tmp_path / "extra.csv", SENTENCES[40:46], ["train"] * 4 + ["valid", "test"]
    )
    options = {"data": [corpus, f"es={old}", f"es={extra}"], "lang": "it", "model": mini}
    chosen = experiment(tmp_path, "weights={spa: 0.5, extra: 6}", **options)
    run_stages(chosen, "prepare", "stats")
    phase_planner, target_encoder = PhasePlanner(chosen), Whisper().load_target_encoder(mini, {})
    (phase,) = phase_planner.phases
    examples = Examples.of(phase_planner.examples(phase))
    sampler = WindowSampler(examples, target_encoder, phase.config, phase.schedule)
    render, ever = WindowLoader(examples, phase.schedule.augment, phase.config.windows), set()
    for number in range(12):
        windows = [window for step in epoch(sampler, number) for window in step]
        heard = Counter(examples[clip.example].utterance.id for w in windows for clip in w.clips)
        assert [heard[name] for name in SENTENCES[:12] + SENTENCES[40:44]] == [1] * 12 + [3] * 4
        assert sorted(heard[name] for name in SENTENCES[20:34]) == [0] * 7 + [1] * 7
        ever |= heard.keys()
    assert len(ever) == 30
    for plan in filter(lambda plan: plan.clips, windows):
        (lang,) = {examples[clip.example].utterance.lang for clip in plan.clips}
        tokens = target_encoder.labels(render(plan, np.random.default_rng(0))).tokens
        assert tokens[1] == target_encoder.languages.ids[lang]


def test_the_subtitles_recipe_runs_its_two_phases(tmp_path):
    for n, split in enumerate(["train", "train", "valid", "test"]):
        names = SENTENCES[1 + 5 * n :][: 5 if split == "train" else 1]
        write_recording(tmp_path / f"in/{split}/{n}", [p for name in names for p in (name, 0.6)])
    options = ["--lang", "it", "--model", TINY, "--workdir", "work", "--set", "max_steps=1"]
    options += ["--set", f"quality.models={TINY}", "--stop_stage", 2]
    result = call(tmp_path, ROOT / "egs/subtitles/run.sh", *options, MEDIA_DIR="in")
    assert result.returncode == 0, result.stderr
    run_stages(experiment(tmp_path / "work", stage=2), "stats", "train")
    (summary,) = map(read_json, tmp_path.glob("work/exp/*/train.json"))
    assert list(summary["phases"]) == ["light", "strict"] and "hours kept" in result.stdout
    config = ROOT / "egs/subtitles/conf/train_kblab.yaml"
    kblab = experiment(tmp_path / "work", train_config=config, method="full").train.in_phases()
    assert [phase.lr for phase in kblab.values()] == [7e-5, 3e-6]
