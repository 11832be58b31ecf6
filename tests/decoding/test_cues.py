"""Cutting recordings at pauses, and text into subtitles."""

import json
from itertools import pairwise

import numpy as np
import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtune.decoding import segmentation
from asrtune.decoding.cues import LINE_LETTERS, cues_of_segment, cues_of_words, lines, width
from asrtune.decoding.segmentation import VadOptions, cut
from asrtune.decoding.writers import Transcription
from asrtune.models.hypothesis import Segment
from helpers import SENTENCES, write_recording

STYLES = [VadOptions(7, 29), VadOptions(15, 30, 15, 1), VadOptions(29, 29, 29, 30)]
WORDS = ["a", "dlouhý", "ano,", "konec.", "-", "«x»", "മലയാളം", "你好。", "שלום"]


@given(
    st.lists(st.tuples(st.sampled_from([0, 0.2, 0.99]), st.integers(1, 1200)), max_size=12),
    st.sampled_from(STYLES),
)
def test_pieces_hold_all_speech_once_and_fit_the_window(runs, style):
    voice = np.array([value for value, length in runs for _ in range(length)], np.float32)
    covered = np.zeros(len(voice), int)
    for first, stop in cut(voice, style):
        assert 0 < (stop - first) * 0.032 <= style.most
        covered[first:stop] += 1
    assert covered.max(initial=0) <= 1 and covered[voice > 0.5].all()


def test_a_long_phrase_is_cut_at_its_breath():
    voice = np.full(400, 0.99, np.float32)
    assert cut(voice, STYLES[0]) == [(0, 400)]
    voice[100:105] = 0
    assert cut(voice, STYLES[0]) == [(0, 102), (102, 400)]


@pytest.mark.parametrize("gain", [1, 0.003])
def test_no_sentence_is_lost_or_cut_between_reads_however_faint(tmp_path, monkeypatch, gain):
    monkeypatch.setattr(segmentation, "_BLOCKS_AT_ONCE", 4)
    audio, cues = write_recording(tmp_path / "r", [p for n in SENTENCES[:30] for p in (n, 1.5)])
    audio *= gain
    found = list(segmentation.pieces(np.array_split(audio, 11), STYLES[0]))
    spans = [(piece.start, piece.start + len(piece.audio) / 16000) for piece in found]
    assert all(left[1] <= right[0] + 1e-9 for left, right in pairwise(spans))
    for _, start, end in cues:
        assert any(a <= start + 0.25 and end - 0.35 <= b for a, b in spans)
    for piece in found:
        assert (audio[round(piece.start * 16000) :][: len(piece.audio)] == piece.audio).all()


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=90), st.floats(0.1, 30))
def test_cues_keep_the_text_and_its_time_and_can_be_read(words, seconds):
    cues = cues_of_segment(Segment(" ".join(words), 5, 5 + seconds))
    assert "".join(cue.text for cue in cues).replace(" ", "") == "".join(words)
    assert (cues[0].start, cues[-1].end) == (5, 5 + seconds)
    assert all(left.start < left.end == right.start for left, right in pairwise(cues))
    for cue in cues:
        assert width(cue.text) <= 2 * LINE_LETTERS or set(cue.text) <= set("- ")
        assert "".join(lines(cue.text)).replace(" ", "") == cue.text.replace(" ", "")


def test_a_line_breaks_after_punctuation_and_never_before_it():
    assert lines("Quando la chiamata arriva, risponda subito per favore") == [
        "Quando la chiamata arriva,",
        "risponda subito per favore",
    ]
    assert lines("今日は朝から雨が降っていますが、午後には晴れるそうです。")[1].startswith("午後")


def test_timed_words_end_a_cue_at_a_pause_or_a_full_stop():
    words = [("uno", 0, 1), ("due.", 1, 2), ("tre", 2, 3), ("sei", 5, 6), ("otto", 6.2, 7)]
    assert cues_of_words(list(map(Segment._make, words))) == [
        ("uno due.", 0, 2),
        ("tre", 2, 3),
        ("sei otto", 5, 7),
    ]


def test_every_format_is_read_back_with_its_times_past_an_hour():
    said = [Segment("R&D <b>", 0.25, 1.9996), Segment("മലയാളം", 3599.5, 36001.001)]
    result = Transcription("a.mp3", "R&D <b> മലയാളം", "ml", 36002, said)
    for text in (result.as_srt(), result.as_vtt()):
        cues = pysubs2.SSAFile.from_string(text)
        assert [(cue.start, cue.end) for cue in cues] == [(250, 2000), (3599500, 36001001)]
    assert "\nR&amp;D &lt;b&gt;\n" in result.as_vtt()
    assert json.loads(result.as_json())["segments"][1] == said[1]._asdict()
