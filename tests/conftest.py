import shutil
from functools import cache

import pytest
import soundfile
import torch
from accelerate.state import AcceleratorState
from hypothesis import settings
from transformers import GenerationConfig, WhisperConfig, WhisperForConditionalGeneration

import ctc_models
import owsm_adapt
from asrtune.models.source import ModelSource
from forms import Clip, clean
from helpers import DEMO, SENTENCES, TINY, experiment, prepare, run_stages, speech, write_corpus

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _fresh_accelerate():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="session", autouse=True)
def _own_cache_of_converted_models(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ASSETS_CACHE", folder := str(tmp_path_factory.mktemp("assets")))
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)
        yield


@pytest.fixture(scope="session")
def tiny():
    source = ModelSource.resolve(TINY)
    source.fetch_weights()
    return source.folder


@pytest.fixture(scope="session")
def miniature(tmp_path_factory):
    """Makes a checkpoint with a real model's tokenizer and features, and few random weights."""

    def make(name, width=16, inner=32, positions=64):
        source, folder = ModelSource.resolve(name).folder, tmp_path_factory.mktemp("miniature")
        for file in [*source.glob("*.json"), source / "merges.txt"]:
            if "index" not in file.name:
                shutil.copyfile(file, folder / file.name)
        sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": inner}
        shape = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
        torch.manual_seed(0)
        config = WhisperConfig.from_pretrained(
            source, d_model=width, max_target_positions=positions, **shape
        )
        model = WhisperForConditionalGeneration(config)
        model.generation_config = GenerationConfig.from_pretrained(source, max_length=positions)
        model.half().save_pretrained(folder)  # as large-v3 is stored
        return folder

    return make


@pytest.fixture(scope="session")
def mini(miniature):
    return miniature(TINY)


@pytest.fixture(scope="session")
def small_ctc(tmp_path_factory):
    """Makes each of ctc_models.KINDS once."""
    return cache(lambda kind: ctc_models.make(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture(scope="session")
def owsm_clips():
    return owsm_adapt.demo_clips()


@pytest.fixture(scope="session")
def small_owsm(tmp_path_factory, owsm_clips):
    """Makes each of owsm_models.KINDS once, with random weights."""
    return cache(lambda kind: owsm_adapt.untrained(kind, tmp_path_factory.mktemp(kind), owsm_clips))


@pytest.fixture(scope="session")
def memorised_owsm(tmp_path_factory, small_owsm, owsm_clips):
    """Stands in for a pretrained v3.1: it knows `owsm_clips` by heart."""
    folder = tmp_path_factory.mktemp("memorised")
    table = owsm_adapt.write_copies(folder / "plain", owsm_clips, owsm_adapt.AS_RECORDED)
    settings = [
        *owsm_adapt.MEMORISING,
        "epochs=90",
        "windows={packed_share: 0.1, abridged_share: 0.9}",
    ]
    options = {"data": table, "lang": "it", "model": small_owsm("v3.1"), "method": "full"}
    chosen = experiment(folder, *owsm_adapt.SETTINGS, *settings, max_eval_clips=2, **options)
    run_stages(chosen, "prepare", "stats", "train")
    return chosen.folder / "model"


@pytest.fixture
def corpus(tmp_path):
    splits = ["train"] * 12 + ["valid"] * 2 + ["test"] * 2
    return write_corpus(tmp_path / "corpus.csv", SENTENCES[:16], splits)


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Twelve clips of six speakers, for the writers in forms.py."""
    folder, made = tmp_path_factory.mktemp("clips"), []
    names = [name for name in SENTENCES if " " in DEMO[name]["text"]][:12]
    for n, (name, split) in enumerate(
        zip(names, ["train"] * 8 + ["valid", "valid", "test", "test"], strict=True)
    ):
        speaker = str(11 + n // 2)
        key = f"{speaker}-7-{n:04}"
        soundfile.write(folder / f"{key}.flac", speech(name), 16000)
        made.append(Clip(key, folder / f"{key}.flac", DEMO[name]["text"], speaker, split))
    return made


@pytest.fixture(scope="session")
def expected(tmp_path_factory, clips):
    folder = tmp_path_factory.mktemp("expected")
    return prepare(folder, data=clean(folder, clips))
