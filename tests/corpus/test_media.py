"""Media files as people have them: each stored clip must hold the speech of its text."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

import forms
from asrtune import api
from asrtune.corpus.datadir import read_datadir
from asrtune.corpus.media import decode
from asrtune.corpus.rows import CutShort
from asrtune.errors import UserError
from helpers import (
    DEMO,
    SENTENCES,
    prepare,
    rejected,
    run_stages,
    samples_of,
    speech,
    tables,
    write_recording,
)

NAMES = list({DEMO[name]["text"]: name for name in SENTENCES[20:60]}.values())
SAID = {DEMO[name]["text"]: name for name in NAMES}
FORMS = [
    ("mp4", "aac"),
    ("mov", "pcm_s16le"),
    ("mkv", "flac"),
    ("mkv", "ac3"),
    ("webm", "libopus"),
    ("ts", "mp2"),
    ("ts", "aac"),
]


def write_media(path, codec, tracks, rate=48000):
    """A track has `planes` at 16 kHz, and may have a `start`, a `gap`, a `lang` and `flags`."""
    with av.open(str(path), "w") as file:
        picture = file.add_stream("libvpx" if path.suffix == ".webm" else "mpeg2video", 25)
        picture.width = picture.height = 16
        streams = []
        for track in tracks:
            layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(track["planes"])]
            streams.append(stream := file.add_stream(codec, rate, layout=layout))
            stream.metadata["language"] = track.get("lang", "und")
            stream.disposition = track.get("flags", 0)
        packets = []
        for n in range(3):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24")
            frame.pts = n
            packets += picture.encode(frame)
        packets += picture.encode()
        for stream, track in zip(streams, tracks, strict=True):
            packets += encoded(stream, track, rate)
        file.mux(sorted(packets, key=lambda packet: packet.pts * packet.time_base))


def encoded(stream, track, rate):
    planes = np.ascontiguousarray(soxr.resample(np.array(track["planes"]).T, 16000, rate).T)
    frame = av.AudioFrame.from_ndarray(planes, "fltp", stream.codec_context.layout)
    frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
    frame.pts = round(track.get("start", 0) * rate)
    start, end = track.get("gap", (0, 0))
    packets = stream.encode(frame) + stream.encode()
    return [packet for packet in packets if not start <= packet.pts * packet.time_base < end]


def talk(path, names=NAMES[:4], lead=0.0):
    """Writes subtitles for speech that begins after `lead`. Returns it, and its cues."""
    audio, cues = write_recording(path, [lead, *(p for name in names for p in (1, name)), 1])
    path.with_suffix(".flac").unlink()
    return audio[round(lead * 1000) * 16 :], cues


def likeness(first, second):
    """The best correlation with a shift of up to 60 ms, which allows for a codec's delay."""
    size = len(first) + len(second)
    by_shift = abs(np.fft.irfft(np.fft.rfft(first, size) * np.fft.rfft(second, size).conj(), size))
    best = max(by_shift[:960].max(), by_shift[-960:].max())
    return best / np.linalg.norm(first) / np.linalg.norm(second)


def assert_holds_its_speech(chosen, clips):
    stored = [u for name in ("train", "valid", "test") for u in read_datadir(chosen.data / name)]
    assert len(stored) == clips
    assert min(likeness(u.load(), speech(SAID[u.text])) for u in stored) > 0.85


@settings(max_examples=25)
@given(
    form=st.sampled_from(FORMS),
    gains=st.sampled_from([(1,), (1, 1), (1, -1), (0, 1), (0, 0, 1, 0, 0, 0), (0, 0, 0, 0, 1, -1)]),
    start=st.sampled_from([0, 0.25, 3.7]),
    gap_after=st.none() | st.integers(0, 2),
    place=st.integers(0, 1),
)
def test_each_stored_clip_holds_the_speech_of_its_text(
    tmp_path_factory, form, gains, start, gap_after, place
):
    (suffix, codec), folder = form, tmp_path_factory.mktemp("media")
    gains = (
        gains[-2:] if codec == "mp2" and gains[-1] else gains[:3][-2:] if codec == "mp2" else gains
    )
    audio, cues = talk(folder / "in/a", lead=start)
    track = {"planes": [gain * audio for gain in gains], "start": start, "lang": "ita"}
    if gap_after is not None and suffix in ("mkv", "webm", "ts"):  # MP4 cannot have a gap
        track["gap"] = cues[gap_after][2] + 0.2, cues[gap_after][2] + 0.7
    tracks = [
        {"planes": [audio[::-1]], "lang": "eng", "flags": av.stream.Disposition.default.value}
    ]
    tracks.insert(place, track)
    write_media(folder / f"in/a.{suffix}", codec, tracks)
    assert_holds_its_speech(prepare(folder, data=folder / "in"), 4)


@pytest.mark.parametrize(
    ("tags", "lang", "chosen", "why"),
    [
        ([("eng", "default"), ("ger", None)], "de", 1, "tagged de"),
        ([("ita", "comment"), ("ita", None)], "it", 1, "tagged it"),
        ([("eng", None), ("und", "default")], "it", 1, "the default"),
        ([("eng", None), ("fre", None)], "", 0, "the first"),
    ],
)
def test_the_track_is_chosen_by_language_and_then_by_its_flag(tmp_path, tags, lang, chosen, why):
    tracks = [
        {
            "planes": [speech(name)],
            "lang": tag,
            "flags": (flag and av.stream.Disposition[flag].value) or 0,
        }
        for name, (tag, flag) in zip(NAMES, tags, strict=False)
    ]
    write_media(tmp_path / "a.mkv", "flac", tracks)
    heard = np.concatenate(list(decode(tmp_path / "a.mkv", lang=lang, notes=(notes := []))))
    assert likeness(heard / 32768, speech(NAMES[chosen])) > 0.99
    assert notes[0].endswith(f"number {chosen + 1} is used, which is {why}")


@pytest.mark.parametrize(("channels", "spoken"), [(6, 3), (8, 3), (9, 8), (10, 9), (16, 12)])
def test_a_mix_keeps_the_speech_of_any_channel_beside_that_of_another(tmp_path, channels, spoken):
    planes, voices = np.zeros((24000, channels)), [speech(name)[:24000] for name in NAMES[:2]]
    for channel, voice in zip((0, spoken), voices, strict=True):
        planes[: len(voice), channel] = voice
    soundfile.write(tmp_path / "a.wav", planes, 16000)
    heard = samples_of(tmp_path / "a.wav") / 32768
    assert min(likeness(heard, voice) for voice in voices) > 0.4


def test_stereo_in_opposite_phase_keeps_one_polarity_throughout(tmp_path):
    """Neither side is the stronger for long."""
    voice = np.concatenate([speech(name) for name in NAMES[:8]])
    sway = 1 + 0.1 * np.sin(np.arange(len(voice)) / 16000)
    soundfile.write(tmp_path / "a.wav", np.c_[voice * sway, -voice] * 0.8, 16000)
    heard = samples_of(tmp_path / "a.wav") / 32768
    assert len(voice) > 15 * 16000 and np.corrcoef(heard, voice)[0, 1] > 0.99


def mp3(path, name, rate=16000, channels=1):
    soundfile.write(
        path, np.tile(soxr.resample(speech(name), 16000, rate)[:, None], channels), rate
    )
    return path.read_bytes()


@pytest.mark.parametrize("second", [{}, {"rate": 44100}, {"channels": 2}])
@pytest.mark.parametrize("tag", [b"", b"ID3\4\0\0\0\0\0\x20" + bytes(32)], ids=["bare", "tagged"])
def test_both_of_two_joined_mp3s_are_decoded(tmp_path, second, tag):
    path = tmp_path / "a.mp3"
    path.write_bytes(mp3(path, NAMES[0]) + tag + mp3(path, NAMES[1], **second))
    heard, last = samples_of(path) / 32768, speech(NAMES[1])
    assert likeness(heard[: len(speech(NAMES[0]))], speech(NAMES[0])) > 0.9
    assert np.correlate(heard[-len(last) - 4000 :], last[:-2000]).max() > 0.8 * last @ last


def test_a_damaged_packet_costs_only_itself_and_is_reported(tmp_path, capsys):
    audio, _ = talk(tmp_path / "in/a")
    soundfile.write(path := tmp_path / "in/a.mp3", audio, 16000)
    content = bytearray(path.read_bytes())
    with av.open(str(path)) as file:
        place = next(p.pos for p in file.demux() if p.pts * p.time_base > 0.5)
    content[place + 4 : place + 20] = b"\xff" * 16
    path.write_bytes(content + bytes(2000))
    assert_holds_its_speech(prepare(tmp_path, data=tmp_path / "in"), 4)
    assert "a.mp3': damaged packets are skipped" in capsys.readouterr().out


@pytest.mark.parametrize("suffix", ["wav", "aiff", "flac", "mp3"])
def test_a_file_that_is_cut_short_gives_what_it_has_and_says_so(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"a.{suffix}", audio := speech("demo-congrats"), 16000)
    assert len(samples_of(path)) == len(audio)
    os.truncate(path, path.stat().st_size * 6 // 10)
    heard = []
    with pytest.raises(CutShort, match=rf"of {len(audio) // 16000}\.\d s"):
        heard.extend(decode(path))
    assert 0.5 < sum(map(len, heard)) / len(audio) < 0.7


def test_an_mp3_whose_length_is_only_guessed_is_not_cut_short(tmp_path):
    """It has no header, and begins at a low bit rate."""
    soundfile.write(
        path := tmp_path / "a.mp3", np.r_[np.zeros(48000), speech("demo-congrats")], 16000
    )
    with av.open(str(path)) as file:
        content = b"".join(map(bytes, file.demux()))
    path.write_bytes(content)
    assert len(samples_of(path)) > 48000 + len(speech("demo-congrats"))


def test_a_clip_that_is_cut_short_or_silent_is_not_stored_under_its_text(tmp_path, clips, capsys):
    rows = [(clip.audio, clip.text) for clip in clips]
    soundfile.write(cut := tmp_path / "cut.wav", speech(NAMES[0]), 16000)
    os.truncate(cut, cut.stat().st_size // 2)
    soundfile.write(silent := tmp_path / "silent.wav", np.zeros(16000), 16000)
    table = "".join(f"{a}\t{t}\n" for a, t in [("audio", "text"), (cut, "a"), (silent, "b"), *rows])
    chosen = prepare(tmp_path, data=forms.write(tmp_path / "t.tsv", table))
    assert [(line, why.partition(":")[0]) for line, why in rejected(chosen)] == [
        (2, "audio is cut short"),
        (3, "audio is digital silence, under a transcript"),
    ]
    assert "cut.wav': audio is cut short" in capsys.readouterr().out


def test_transcribe_writes_what_a_file_has_and_names_its_faults(tmp_path, small_ctc):
    soundfile.write(cut := tmp_path / "cut.wav", speech(NAMES[0]), 16000)
    os.truncate(cut, cut.stat().st_size // 2)
    tracks = [
        {"planes": [speech(name)], "lang": tag}
        for name, tag in zip(NAMES, ["eng", "ita"], strict=False)
    ]
    write_media(tmp_path / "a.mkv", "flac", tracks)
    first, second = api.load(small_ctc("wav2vec2"), "it").transcribe([cut, tmp_path / "a.mkv"])
    assert first.text and "cut short" in first.notes[0]
    assert second.seconds == pytest.approx(len(speech(NAMES[1])) / 16000, abs=0.01)


def write_calls(folder, name, cells, times=False):
    """Four stereo files with a voice on each side, and a table with a row for each voice."""
    lines = [f"audio\t{name}\ttext" + "\tstart\tend" * times]
    for n in range(4):
        voices = [speech(name) for name in NAMES[2 * n : 2 * n + 2]]
        planes = np.zeros((max(map(len, voices)), 2))
        for side, (voice, cell) in enumerate(zip(voices, cells, strict=True)):
            planes[: len(voice), side] = voice
            text = DEMO[NAMES[2 * n + side]]["text"]
            lines.append(f"{n}.wav\t{cell}\t{text}" + f"\t0\t{len(voice) / 16000}" * times)
        soundfile.write(folder / f"{n}.wav", planes, 16000)
    return forms.write(folder / "calls.tsv", "\n".join(lines))


@pytest.mark.parametrize(
    ("name", "cells", "times"),
    [
        ("channel", "01", True),
        ("Channel", "12", False),
        ("chan", "AB", False),
        ("channel", ("left", "Right"), True),
        ("channel_selector", "01", False),
    ],
)
def test_a_channel_column_is_honoured_and_kept(tmp_path, name, cells, times):
    chosen = prepare(tmp_path, data=write_calls(tmp_path, name, cells, times))
    assert_holds_its_speech(chosen, 8)
    sources = [
        line.split() for table in tables(chosen, "utt2source").values() for line in table.values()
    ]
    assert sorted((s[0], s[3]) for s in sources) == [
        (str(n), side) for n in range(4) for side in "01"
    ]


def test_a_channel_that_may_be_either_side_is_named_and_matters_only_in_stereo(tmp_path, clips):
    with pytest.raises(UserError, match="channel 1 may be the first or the second of 2"):
        prepare(tmp_path, data=write_calls(tmp_path, "channel", "11"))
    rows = "".join(f"{c.audio}\t{'Radio 3' if n else 1}\t{c.text}\n" for n, c in enumerate(clips))
    table = forms.write(tmp_path / "mono.tsv", f"audio\tchannel\ttext\n{rows}")
    assert rejected(prepare(tmp_path / "mono", data=table)) == []


@pytest.mark.parametrize(
    "name", [os.fsdecode(b"caf\xe9"), "two\nlines", "two\r\u2028lines"], ids=range(3)
)
def test_an_odd_file_name_costs_nothing(tmp_path, name):
    write_recording(tmp_path / "in/a", [p for said in NAMES[:4] for p in (1, said)])
    forms.write(tmp_path / "in/b.txt", DEMO[NAMES[4]]["text"])
    soundfile.write(tmp_path / "in/b.wav", speech(NAMES[4]), 16000)
    for file in list((tmp_path / "in").iterdir()):
        file.rename(file.with_name(name + file.name))
    chosen = prepare(tmp_path, data=tmp_path / "in")
    assert_holds_its_speech(chosen, 5)
    assert run_stages(chosen, "stats") == ["stats"]
