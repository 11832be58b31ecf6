"""Recordings with subtitles beside them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtune.corpus.readers import read_corpus
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import Finder
from asrtune.corpus.source import Source
from asrtune.errors import UserError
from helpers import SENTENCES, prepare, rejected, tables, write_recording

SRT = "1\n00:00:01,000 --> 00:00:02,500\nUno,\ndue.\n\n2\n00:01:03,000 --> 00:01:04,000\n1984"
VTT = """WEBVTT - a title

STYLE
::cue { color: red }

first
00:01.000 --> 00:02.500 align:start
<v Anna>Uno,</v> <00:01.500><c>due.</c><00:02.000>

NOTE a remark
on two lines

second
01:03.000 --> 01:04.000
1984
"""
ASS = r"""[Script Info]
[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:01:03.00,0:01:04.00,Default,,0,0,0,,1984
Comment: 0,0:00:05.00,0:00:06.00,Default,,0,0,0,,a remark
Dialogue: 0,0:00:01.00,0:00:02.50,Default,Anna,0,0,0,,{\i1}Uno,{\i0}\Ndue.
Dialogue: 1,0:00:01.00,0:00:02.50,Outline,Anna,0,0,0,,Uno,\Ndue.
Dialogue: 0,0:00:07.00,0:00:08.00,Default,,0,0,0,,{\p1}m 0 0 l 100 0{\p0}
"""
CUES = [(1, 2.5, "Uno, due."), (63, 64, "1984")]


def srt(cues):
    def clock(seconds):
        return f"00:{int(seconds // 60):02}:{seconds % 60:06.3f}".replace(".", ",")

    return "".join(
        f"{n}\n{clock(a)} --> {clock(b)}\n{t}\n\n" for n, (a, b, t) in enumerate(cues, 1)
    )


def read(folder, files, location=""):
    for name, content in ({"a.mp4": ""} | files).items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    source = Source(location=str(folder / location))
    return read_corpus([(source, "")], "it", ReadOptions(Finder(folder)))


def cues_of(corpus):
    return [(row.clip.start, row.clip.end, row.text) for row in corpus.rows]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.srt", SRT),
        ("A.SRT", SRT.replace("\n", "\r\n").encode("utf-16")),
        ("a.mp4.srt", SRT.replace("\n", "\n\n")),
        ("a.it.srt", SRT.replace("\n\n", "\n").replace(",000", ".0").replace("-->", "->")),
        ("a.ita.sdh.srt", SRT.removeprefix("1\n").replace("\n2\n", "\n")),
        ("a.it-IT.vtt", VTT),
        ("a.srt", VTT),
        ("a.ass", ASS),
    ],
    ids=range(8),
)
def test_every_form_gives_the_same_cues(tmp_path, name, content):
    others = {"a.en.srt": srt([(0, 1, "One")]), "a.txt": "untimed", "a.info.json": '{"id": 1}'}
    corpus = read(tmp_path, {name: content} | others)
    assert (cues_of(corpus), corpus.rejections) == (CUES, [])
    assert cues_of(read(tmp_path, {}, "a.mp4")) == cues_of(read(tmp_path, {}, name)) == CUES


@pytest.mark.parametrize(
    ("shown", "said"),
    [
        ('{\\an8}<font color="red"><i>Sì</i></font> &amp; no', "Sì & no"),
        ("- ANNA: Vieni?\n- [ride] No.", "Vieni? No."),
        (">> UOMO 2 (al telefono): Pronto", "Pronto"),
        ("(sospira\na lungo) Va bene (SBATTE LA PORTA)", "Va bene"),
        ("♪ la la ♪", "la la"),
        ("<ruby>今日<rt>きょう</rt></ruby>は\n晴れ", "今日は晴れ"),
        *[(text, text) for text in ("Nota: vale (quasi) sempre", "-5 gradi", "2 < 3 > 1")],
        *[(text, text) for text in ("OK: allora andiamo.", "USA: questo è il titolo")],
        (
            "Il presidente degli\nUSA: questo è il titolo",
            "Il presidente degli USA: questo è il titolo",
        ),
        ("Il prezzo\n(tasse incluse) è alto", "Il prezzo (tasse incluse) è alto"),
        ("Entra.\n(sospira) Siediti.", "Entra. Siediti."),
        ("Entra pure\n(porta che sbatte)", "Entra pure"),
        ("Lehrer*innen, 2*3 [beep]", "Lehrer*innen, 2*3"),
        *[(text, text) for text in ("10:30 - 11:00", "DISSE: BASTA", "A --> B")],
    ],
)
def test_only_speech_is_kept(tmp_path, shown, said):
    corpus = read(tmp_path, {"a.srt": srt([(0, 1, shown), (2, 3, "[musica]"), (4, 5, "♪♪")])})
    assert cues_of(corpus) == [(0, 1, said)] and corpus.notes[0].startswith("2 cues")


def test_a_name_is_known_by_its_turns(tmp_path):
    lines = ["Anna: uno", "Lui disse: due"] * 3
    corpus = read(tmp_path, {"a.srt": srt([(2 * n, 2 * n + 1, t) for n, t in enumerate(lines)])})
    assert [row.text for row in corpus.rows] == ["uno", "Lui disse: due"] * 3


@pytest.mark.parametrize(
    ("shown", "said"),
    [
        ([(0, 1, "no"), (1, 2, "no"), (2, 3, "sì")], [(0, 1, "no"), (1, 2, "no"), (2, 3, "sì")]),
        ([(0, 3, "a"), (2, 4, "b"), (5, 6, "c")], [(0, 4, "a b"), (5, 6, "c")]),
        ([(0, 4, "a"), (2, 6, "b"), (4, 7, "c")], [(0, 2, "a"), (2, 4, "b"), (4, 7, "c")]),
        ([(0, 1, "a"), (1, 2, "a b"), (2, 3, "a b\nc")], [(0, 2, "a b"), (2, 3, "c")]),
    ],
    ids=["repeated", "overlapping", "lingering", "growing"],
)
def test_each_word_is_in_the_clip_in_which_it_is_said(tmp_path, shown, said):
    assert cues_of(read(tmp_path, {"a.srt": srt(shown)})) == said


@given(st.lists(st.sampled_from(["uno", "due tre", "quattro"]), min_size=3), st.booleans())
def test_rolling_captions_give_each_line_once(tmp_path_factory, lines, with_pauses):
    """`with_pauses` is YouTube's way: between two cues, the last line shows alone for 10 ms."""
    lines, shown = [f"{line} {n}" for n, line in enumerate(lines)], []
    for n, line in enumerate(lines):
        shown.append((2 * n, 2 * n + 1.99, "\n".join(lines[max(n - 1, 0) : n + 1])))
        shown += [(2 * n + 1.99, 2 * n + 2, line)] * with_pauses
    corpus = read(tmp_path_factory.mktemp("rolling"), {"a.srt": srt(shown)})
    assert cues_of(corpus) == [(2 * n, round(2 * n + 1.99, 2), t) for n, t in enumerate(lines)]


def test_a_bad_cue_or_file_is_listed_and_spoils_no_other(tmp_path):
    bad = ["00:00:0x,000 --> 00:00:06,000", "00:00:09,000 --> 00:00:08,000", "00:00:10,000 -->"]
    content = SRT + "".join(f"\n\n3\n{times}\nlost" for times in bad)
    files = {"a.srt": content, "b.mp3": "", "b.en.srt": SRT, "c.mp3": "", "c.srt": "", "d.srt": SRT}
    corpus = read(tmp_path, files)
    assert cues_of(corpus) == CUES
    assert [(r.file.name, r.line, r.reason.split(":")[0]) for r in corpus.rejections] == [
        ("a.srt", 11, "not a time in seconds"),
        ("a.srt", 15, "impossible times"),
        ("a.srt", 19, "not a time in seconds"),
        ("b.en.srt", 1, "no subtitles in the language"),
        ("c.srt", 1, "no cues"),
        ("d.srt", 1, "no audio beside it"),
    ]
    with pytest.raises(UserError, match="no audio or video of the same name"):
        read(tmp_path, {}, "d.srt")


def test_stage_1_cuts_each_cue_and_keeps_a_recording_in_one_set(tmp_path):
    waves = {}
    for number in range(10):
        parts = [part for name in SENTENCES[3 * number :][:3] for part in (0.5, name)]
        audio, cues = write_recording(tmp_path / f"in/{number}", parts)
        for _, start, end in cues:
            waves[f"{number}-{round(start * 1000):08d}"] = audio[
                round(start * 16000) : round(end * 16000)
            ]
    chosen = prepare(tmp_path, data=tmp_path / "in")
    sets = tables(chosen, "text")
    assert rejected(chosen) == [] and sum(map(len, sets.values())) == 30
    assert sum(len({key[0] for key in texts}) for texts in sets.values()) == 10
    for u in chosen.utterances("train"):
        np.testing.assert_allclose(u.load(), waves[u.id], atol=1e-4)


def test_a_sentence_keeps_its_brackets_across_cues_and_what_is_removed_is_counted(tmp_path):
    shown = ["ANNA: Guarda.", "[musica] Il prezzo", "(tasse incluse) è alto.", "(ride) Sì."]
    corpus = read(tmp_path, {"a.srt": srt((n, n + 1, text) for n, text in enumerate(shown))})
    assert [row.text for row in corpus.rows] == ["Guarda.", "Il prezzo", shown[2], "Sì."]
    labels, sounds = corpus.notes
    assert labels.startswith("1 speakers' labels") and labels.endswith("ANNA.")
    assert sounds.startswith("2 descriptions") and sounds.endswith("[musica], (ride).")


@pytest.mark.parametrize(
    "mark",
    [
        "[ __ ]",
        "[&nbsp;__&nbsp;]",
        "c*****",
        "c*zzo",
        "****",
        "***zo",
        "[bleep]",
        "(BEEP)",
        "c#$%@",
    ],
)
def test_a_cue_with_a_censored_word_is_left_out_and_stops_nothing(tmp_path, mark):
    cues = [(0, 1, f"Che {mark} dici?"), (2, 3, "Niente.")]
    corpus = read(tmp_path, {"a.srt": srt(cues)})
    assert (cues_of(corpus), corpus.rejections) == (cues[1:], [])
    assert [(line, reason) for _, line, reason in corpus.left_out] == [(2, "a word is censored")]


@pytest.mark.parametrize(
    ("names", "line"),
    [
        ("Layer, Start, End, Style, Text", "0,0:00:01.00,0:00:02.50,Default,Uno, due."),
        ("End,START,Marked,Text", "0:00:02.50,0:00:01.00,Marked=0,Uno, due."),
    ],
)
def test_ass_fields_are_those_that_the_format_line_names(tmp_path, names, line):
    styles = "[V4+ Styles]\nFormat: Name, Fontname\n"
    corpus = read(tmp_path, {"a.ass": f"[Events]\nFormat: {names}\nDialogue: {line}\n{styles}"})
    assert cues_of(corpus) == CUES[:1]
