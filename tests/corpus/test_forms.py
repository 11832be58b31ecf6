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


def texts_by_speaker(chosen):
    """For corpora whose ids are not the clean table's."""
    found = tables(chosen, "text", "utt2digest", "utt2spk")
    return sorted(
        (split, found[split, "utt2spk"][key][-2:], found[split, "utt2digest"][key], text)
        for split in ("train", "valid", "test")
        for key, text in found[split, "text"].items()
    )


def test_mls_gives_the_same_data(tmp_path, clips, expected):
    for name, part in forms.by_split(clips, "dev").items():
        home, ids = tmp_path / "mls_italian" / name, [c.id.replace("-", "_") for c in part]
        lines = (f"{key}\t{c.text}\n" for key, c in zip(ids, part, strict=True))
        forms.write(home / "transcripts.txt", "".join(lines))
        forms.write(home / "segments.txt", f"{ids[0]}\tbook.mp3\t0\t1\n")
        for key, clip in zip(ids, part, strict=True):
            forms.place(clip, home / f"audio/{clip.speaker}/7/{key}.flac")
    chosen = prepare(tmp_path, data=tmp_path / "mls_italian")
    assert texts_by_speaker(chosen) == texts_by_speaker(expected) and rejected(chosen) == []


def test_timit_gives_the_same_data_without_its_sample_numbers(tmp_path, clips, expected):
    for n, clip in enumerate(clips):
        home = tmp_path / "TIMIT" / clip.split.upper() / "DR1" / f"F{clip.speaker}"
        forms.write(home / f"SA{n % 2}.TXT", f"0 46797 {clip.text}\n")
        forms.write(home / f"SA{n % 2}.PHN", "0 3050 h#\n")
        soundfile.write(home / f"SA{n % 2}.WAV", samples_of(clip.audio), 16000, format="nist")
    chosen = prepare(tmp_path, data=tmp_path / "TIMIT")
    assert texts_by_speaker(chosen) == texts_by_speaker(expected) and rejected(chosen) == []


def test_common_voices_validated_clips_never_bring_a_held_out_speaker_or_sentence(tmp_path, clips):
    test, valid = clips[-1], clips[8]
    folder = forms.common_voice(tmp_path / "in", clips)
    (table,) = folder.rglob("validated.tsv")
    more = [
        (test.speaker, "Una frase nuova"),
        ("77", valid.text.upper()),
        ("78", "Una frase nuova"),
    ]
    with open(table, "a", encoding="utf-8") as file:
        for n, (speaker, text) in enumerate(more):
            soundfile.write(table.parent / f"clips/more{n}.flac", speech(clips[n].audio)[9:], 16000)
            file.write(f"{speaker}\tmore{n}.flac\tab\t{text}\t2\t\tit\t\n")
    chosen = prepare(tmp_path, data=folder)
    assert [key for key in read_values(chosen.data / "train/text") if "more" in key] == ["more2"]
    assert [line for line, why in rejected(chosen) if "shares a speaker" in why] == [14, 15]


def test_spontaneous_speech_that_is_not_validated_is_left_out(tmp_path, clips):
    table = forms.common_voice_spontaneous(tmp_path / "in", clips) / "ss-corpus-it.tsv"
    table.write_text(table.read_text().replace("\tunassigned", "\t"))
    assert rejected(prepare(tmp_path, data=table)) == [(n, "not validated") for n in (3, 5, 7, 9)]


def test_a_translation_is_not_taken_for_a_transcript(tmp_path, clips):
    rows = [
        {"audio_filepath": str(c.audio), "text": c.text, "source_lang": "it", "target_lang": lang}
        for c, lang in zip(clips, ["en"] * 4 + ["it-IT"] * 8, strict=True)
    ]
    chosen = prepare(tmp_path, data=forms.write(tmp_path / "m.json", json.dumps(rows)))
    assert rejected(chosen) == [(n, "a translation: from it to en") for n in (1, 2, 3, 4)]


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
    assert sum(map(len, sets.values())) == len(clips)  # validated.tsv still lists them all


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
    assert read_values(chosen.data / "train/utt2source")["u1"] == "call 2.500 3.500 1"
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
