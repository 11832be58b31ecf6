import pytest
import soundfile

from asrtune.api import Dataset, UserError, run
from asrtune.corpus.kaldi import read_values
from helpers import TINY, experiment, prepare, read_json, tables

FIELDS = {
    name: lambda clip, name=name: getattr(clip, name) for name in ("id", "text", "speaker", "split")
}
NAMES = ("text", "utt2spk", "utt2digest")


class Indexed:
    """As a torch dataset may be: no iterator, and no IndexError."""

    def __init__(self, items):
        self.items = dict(enumerate(items))

    def __len__(self):
        return len(self.items)

    def __getitem__(self, n):
        return self.items[n]


@pytest.mark.parametrize(
    "speech",
    [
        lambda clip: clip.audio,
        lambda clip: clip.audio.read_bytes(),
        lambda clip: soundfile.read(clip.audio),
        lambda clip: soundfile.read(clip.audio, dtype="int16")[::-1],
        lambda clip: soundfile.read(clip.audio)[0][None],
        lambda clip: {"array": soundfile.read(clip.audio)[0], "sampling_rate": 16000},
    ],
    ids=["path", "bytes", "floats", "kaldiio", "bare", "hub"],
)
def test_any_dataset_gives_the_data_of_a_clean_table(tmp_path, clips, expected, speech):
    dataset = Dataset(Indexed(clips), FIELDS | {"speech": speech}, sample_rate=16000)
    path = dataset.save(tmp_path / "saved")
    assert tables(prepare(tmp_path, data=path), *NAMES) == tables(expected, *NAMES)
    stamp = path.stat().st_mtime_ns
    assert dataset.save(tmp_path / "saved").stat().st_mtime_ns == stamp


def test_run_takes_datasets_and_the_options_of_run_sh(tmp_path, clips):
    info = FIELDS | {"speech": lambda c: c.audio, "text_ctc": lambda c: c.text.lower()}
    run(
        data=Dataset(iter(clips), info),
        lang="it",
        model=TINY,
        workdir=tmp_path,
        set={"max_steps": 7},
        stop_stage=2,
    )
    assert read_values(tmp_path / "data/test/text.ctc")[clips[-1].id] == clips[-1].text.lower()
    assert read_json(experiment(tmp_path).folder / "stats/stats.json")["steps"] == 7
    with pytest.raises(UserError, match="exited 1"):
        run(epochs=3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"speech": lambda c: soundfile.read(c.audio)[0]},
            "item 0: bare samples need.*sample_rate",
        ),
        ({"speech": lambda c: (soundfile.read(c.audio)[0] * 32768, 16000)}, "between -1 and 1"),
        ({"text": lambda c: [5, 7]}, "not its tokens"),
        ({"txet": str}, "'txet' is no field"),
    ],
)
def test_a_mistake_in_data_info_is_named(tmp_path, clips, fields, message):
    with pytest.raises(UserError, match=message):
        Dataset(clips, FIELDS | {"speech": lambda c: c.audio} | fields).save(tmp_path)
    assert not list(tmp_path.iterdir())
