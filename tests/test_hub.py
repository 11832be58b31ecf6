"""Hub data sets, through the real libraries, from a small stand-in for the hub on loopback."""

import pytest

import forms
from asrtune.errors import UserError
from helpers import experiment, prepare, run_sh, tables
from hub import serving

CARD = """---
configs:
- config_name: it
  data_files:
  - {split: train, path: data/train-*}
  - {split: validation, path: data/validation-*}
  - {split: test, path: data/test-*}
  - {split: other, path: data/test-*}
- config_name: de
  data_files:
  - {split: train, path: data/test-*}
---
"""


@pytest.fixture
def repository(tmp_path, clips):
    forms.write(tmp_path / "repository/README.md", CARD)
    return forms.parquet(tmp_path / "repository", clips)


def test_only_the_splits_asked_for_are_downloaded(tmp_path, repository, mini, clips):
    options = ["--data", "hf:lab/speech:it:train+validation", "--lang", "it", "--model", mini]
    with serving(repository, tmp_path / "cache") as (hub, asked):
        result = run_sh(tmp_path, *options, "--stop_stage", 1, **hub)
    assert result.returncode == 0, result.stderr
    prepared = {key for texts in tables(experiment(tmp_path), "text").values() for key in texts}
    assert prepared == {clip.id for clip in clips if clip.split != "test"}
    assert not any("resolve" in path and "test-" in path for path in asked)


def test_a_config_brings_its_own_splits(tmp_path, repository, expected):
    chosen = prepare(tmp_path, data=f"hf:{repository}:it")
    assert tables(chosen, "text", "utt2digest") == tables(expected, "text", "utt2digest")


def test_an_audiofolder_by_name(tmp_path, clips, expected):
    chosen = prepare(tmp_path, data=f"hf:{forms.audiofolder(tmp_path / 'in', clips)}")
    assert tables(chosen, "text", "utt2digest") == tables(expected, "text", "utt2digest")


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("", "'it', 'de'"),
        (":sv", "'sv' not found"),
        (":it:train+dev", "no split 'dev', only train"),
    ],
)
def test_a_wrong_config_or_split_is_named(tmp_path, repository, suffix, message):
    with pytest.raises(UserError, match=message):
        prepare(tmp_path, data=f"hf:{repository}{suffix}")
