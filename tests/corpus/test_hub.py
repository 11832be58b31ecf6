"""Hub data sets, through the real libraries, from a small stand-in for the hub on loopback."""

import pyarrow as pa
import pyarrow.parquet as pq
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


def fetched(asked, suffix):
    return {path for path in asked if "/resolve/" in path and path.endswith(suffix)}


def test_a_cap_spares_shards_and_a_cached_data_set_works_offline(tmp_path, repository, mini):
    (first, *_) = sorted(repository.glob("data/train-*"))
    rows = pa.concat_tables(map(pq.read_table, sorted(repository.glob("data/train-*"))))
    for shard in repository.glob("data/train-*"):
        shard.unlink()
    for n in range(len(rows)):
        pq.write_table(rows.slice(n, 1), first.with_name(f"train-{n}.parquet"))
    options = ["--data", "hf:lab/speech:it", "--lang", "it", "--model", mini, "--stop_stage", 1]
    options += ["--max_train_clips", 1]
    with serving(repository, tmp_path / "cache") as (hub, asked):
        hub["HF_ASSETS_CACHE"] = str(tmp_path / "assets")
        assert "4 of 8 shards were not fetched" in run_sh(tmp_path, *options, **hub).stdout
        # The library opens the first shard itself, to learn the columns.
        assert 4 <= len({path for path in fetched(asked, ".parquet") if "train-" in path}) <= 5
        count = len(asked)
        again = run_sh(tmp_path, *options, **hub, HF_HUB_OFFLINE="1")
        assert "Up to date" in again.stdout and len(asked) == count


def test_a_cap_spares_the_files_of_an_audiofolder(tmp_path, clips, mini):
    options = ["--data", "hf:lab/speech", "--lang", "it", "--model", mini, "--stop_stage", 1]
    with serving(forms.audiofolder(tmp_path / "in", clips), tmp_path / "cache") as (hub, asked):
        result = run_sh(tmp_path, *options, "--max_train_clips", 1, "--max_eval_clips", 1, **hub)
    assert result.returncode == 0, result.stderr
    assert len(fetched(asked, ".flac")) == 4 + 1 + 1
    assert [len(texts) for texts in tables(experiment(tmp_path), "text").values()] == [1, 1, 1]
