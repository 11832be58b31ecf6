import gc
from functools import cache

import pytest
import soundfile
from accelerate.state import AcceleratorState
from hypothesis import settings

import ctc_models
import owsm_adapt
import random_models
from asrtune.models.source import ModelSource
from helpers import DEMO, SENTENCES, TINY, experiment, prepare, run_stages, speech, write_corpus

gc.set_threshold(100_000)  # as in the stages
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

    def make(name, width=16, inner=32, positions=64, layers=2):
        folder = tmp_path_factory.mktemp("miniature")
        return random_models.whisper(folder, width, inner, layers, positions, like=name)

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
    from forms import Clip  # here, since a GPU host lacks the libraries that it imports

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
    from forms import clean

    folder = tmp_path_factory.mktemp("expected")
    return prepare(folder, data=clean(folder, clips))
