"""Each form of corpus gives the data/ that a clean table gives."""

import json

import lhotse
import numpy as np
import pytest
import soundfile

import forms
from asrtune.corpus.kaldi import read_values
from asrtune.errors import UserError
from helpers import prepare, rejected, samples_of, speech, tables

WITHOUT_SPEAKERS = ("fleurs", "headerless_lists")


@pytest.mark.parametrize("name", forms.FORMS)
def test_a_form_gives_the_same_data_and_is_left_unchanged(tmp_path, clips, expected, name):
    (tmp_path / "in").mkdir()
    data = forms.FORMS[name](tmp_path / "in", clips)
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "in").rglob("*")}
    chosen = prepare(tmp_path / "out", data=data)
    names = ["text", "utt2digest", "utt2lang", *(["utt2spk"] * (name not in WITHOUT_SPEAKERS))]
    assert tables(chosen, *names) == tables(expected, *names)
    assert rejected(chosen) == [] and not list(chosen.data.glob("*/utt2source"))
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "in").rglob("*")} == before


def test_a_folder_given_as_one_split_yields_that_split(tmp_path, clips, expected):
    folder = forms.common_voice(tmp_path / "in", clips)
    chosen = prepare(tmp_path, train_data=folder, valid_data=folder, test_data=folder)
    assert tables(chosen, "text") == tables(expected, "text")


@pytest.mark.parametrize("emptied", [["dev"], ["train", "dev", "test"]])
def test_empty_common_voice_splits_are_ordinary(tmp_path, clips, emptied):
    folder = forms.common_voice(tmp_path / "in", clips)
    for name in emptied:
        (table,) = folder.rglob(f"{name}.tsv")
        table.write_text("\n" if name == "test" else table.read_text().splitlines()[0] + "\n")
    sets = tables(prepare(tmp_path, data=folder), "text")
    assert len(sets) == 3
    assert sum(map(len, sets.values())) == len(clips) - 2 * (emptied == ["dev"])


def test_test_sets_of_a_folder_keep_their_names(tmp_path, clips):
    folder = forms.librispeech(tmp_path / "in", clips)
    (folder / "LibriSpeech/dev-clean-100").rename(folder / "LibriSpeech/test-other")
    names = [split for split, _ in tables(prepare(tmp_path, data=folder), "text")]
    assert names == ["test_clean", "test_other", "train", "valid"]


def test_audio_or_a_transcript_without_the_other_is_listed(tmp_path, clips):
    folder = forms.transcripts_beside(tmp_path / "in", clips)
    forms.place(clips[0], folder / "train/11/extra.wav")
    forms.write(folder / "train/11/gone.txt", "words")
    reasons = [reason for _, reason in rejected(prepare(tmp_path, data=folder))]
    assert reasons == ["no .txt, .lab or subtitles beside it", "no audio beside it"]


def test_a_file_name_in_another_encoding(tmp_path, clips, expected):
    folder = forms.transcripts_beside(tmp_path / "in", clips)
    for file in list(folder.rglob(f"{clips[0].id}.*")):
        file.rename(file.with_stem(f"{clips[0].id}\udce9"))
    assert tables(prepare(tmp_path, data=folder), "utt2digest") == tables(expected, "utt2digest")


def test_a_folder_that_happens_to_be_named_train_hides_no_other(tmp_path, clips):
    places = [
        clip._replace(split="train station" if clip.split == "test" else "home") for clip in clips
    ]
    sets = tables(prepare(tmp_path, data=forms.transcripts_beside(tmp_path / "in", places)), "text")
    assert sum(map(len, sets.values())) == len(clips)


def test_a_corpus_may_be_the_working_folder_itself(tmp_path, clips, expected):
    forms.transcripts_beside(tmp_path, [clip._replace(split="all") for clip in clips])
    first = tables(prepare(tmp_path, data=tmp_path), "text")
    assert tables(prepare(tmp_path, data=tmp_path), "text") == first
    assert sum(map(len, first.values())) == len(clips)


@pytest.mark.parametrize(
    ("files", "data", "message"),
    [
        ({"a.wav": ""}, ".", "audio but no transcripts"),
        ({"notes.md": ""}, ".", "holds no corpus"),
        ({"train.csv": "name,age\nx,1\n"}, ".", "train.csv has no audio column"),
        ({"wav.scp": ""}, ".", "no file `text`"),
        ({"c.xlsx": "text"}, "c.xlsx", "cannot be opened as a workbook"),
        ({"c.parquet": "text"}, "c.parquet", "c.parquet cannot be read"),
        ({"c.jsonl.gz": "text"}, "c.jsonl.gz", "cannot be read"),
        ({"c.json": "[" * 5000}, "c.json", "not valid JSON"),
        ({"c.jsonl": '{"wave": 1}'}, "c.jsonl", "no audio column"),
        ({"c.csv": "audio,text\n"}, "c.csv", "lists no clips"),
        ({"c.zip": ""}, "c.zip", "Unpack it"),
        ({"s.jsonl": '{"recording_id": "a", "channel": 0}'}, "s.jsonl", "its recordings beside it"),
    ],
)
def test_what_is_no_corpus_is_named(tmp_path, files, data, message):
    for name, content in files.items():
        forms.write(tmp_path / "in" / name, content)
    with pytest.raises(UserError, match=message):
        prepare(tmp_path, data=tmp_path / "in" / data)


@pytest.fixture
def call(tmp_path):
    """A stereo recording with a voice in each channel, and the samples of each."""
    voices = [speech(name)[:160_000] for name in ("demo-congrats", "vm-options")]
    soundfile.write(tmp_path / "call.wav", np.stack(voices, axis=1), 16000)
    return tmp_path / "call.wav", [samples_of(tmp_path / "call.wav", n) / 32768 for n in (0, 1)]


def train_on(tmp_path, data, clips):
    held = [forms.clean(tmp_path / str(n), [clips[n]]) for n in (0, 1)]
    return prepare(tmp_path, train_data=data, valid_data=held[0], test_data=held[1])


def test_lhotse_cuts_keep_their_times_and_channels(tmp_path, clips, call):
    recording = lhotse.Recording.from_file(call[0])
    supervisions = [
        lhotse.SupervisionSegment(f"u{n}", "call", 1 + 1.5 * n, 1, channel=n % 2, text="x")
        for n in range(5)
    ]
    cut = recording.to_cut()
    cut.supervisions = supervisions
    cuts = [cut.truncate(offset=0.5, duration=9), cut.perturb_speed(1.1).truncate(duration=2)]
    lhotse.CutSet.from_cuts(cuts).to_file(tmp_path / "cuts.jsonl")
    chosen = train_on(tmp_path, tmp_path / "cuts.jsonl", clips)
    np.testing.assert_array_equal(chosen.utterances("train")[1].load(), call[1][1][40000:56000])
    assert np.corrcoef(call[1][1], speech("vm-options")[:160_000])[0, 1] > 0.999
    assert read_values(chosen.data / "train/utt2source")["u1"] == "call 2.500 3.500"
    assert rejected(chosen) == [(2, "the recording is changed by Speed; use the original manifest")]


def test_no_command_is_run_from_a_manifest(tmp_path):
    source = lhotse.AudioSource("command", [0], f"touch {tmp_path}/ran")
    cut = lhotse.Recording("r", [source], 16000, 16000, 1.0).to_cut()
    cut.supervisions = [lhotse.SupervisionSegment("u", "r", 0, 1, text="x")]
    lhotse.CutSet.from_cuts([cut]).to_file(tmp_path / "cuts.jsonl")
    with pytest.raises(UserError, match="only files are read"):
        prepare(tmp_path, data=tmp_path / "cuts.jsonl")
    assert not (tmp_path / "ran").exists()


def test_nemo_offsets_and_bad_lines(tmp_path, clips, call):
    items = [
        {"audio_filepath": "call.wav", "offset": n, "duration": 0.5, "text": "007"}
        for n in range(9)
    ]
    lines = [*map(json.dumps, items), '{"audio_filepath": "call.wav", "te', ""]
    lines.append(json.dumps(items[0] | {"offset": float("nan")}))
    chosen = train_on(tmp_path, forms.write(tmp_path / "m.json", "\n".join(lines)), clips)
    assert {(u.text, u.seconds) for u in chosen.utterances("train")} == {("007", 0.5)}
    assert rejected(chosen) == [(10, "not a JSON object"), (12, "not a time in seconds: nan")]
