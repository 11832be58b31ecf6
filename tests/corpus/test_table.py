"""Delimited tables, as people save and type them."""

import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtune.corpus.readers.file import read_file
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import Finder
from asrtune.errors import UserError
from asrtune.text import clean

BODY = 'clips/a.wav,"Più, o meno"\nclips/b ç.wav,null\n'
CLEAN = "audio,text\n" + BODY
ROWS = [("a", "Più, o meno"), ("b ç", "null")]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table") / "corpus"
    (folder / "clips").mkdir(parents=True)
    for name in ("a.wav", "b ç.wav", "c1.wav", "c2.wav", "../../gone.wav"):
        (folder / "clips" / name).touch()

    def read(content, name="t.csv", **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(folder / name, ReadOptions(Finder(folder), **options))

    return read


def texts(corpus):
    return [(row.name, row.text) for row in corpus.rows]


def reasons(corpus):
    return [(r.line, r.reason.split(":")[0]) for r in corpus.rejections]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n,\n"),
        CLEAN.replace("audio,text", " Path , SENTENCE"),
        CLEAN.replace("audio,text", "ljud,mening"),
        CLEAN.replace("audio,text", "ljud,text"),
        CLEAN.replace("audio,text", "audio,mening"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("clips/", ""),
        CLEAN.replace("clips/", "corpus/clips/"),
        CLEAN.replace("clips/a.wav", "Clips/A.WAV"),
        CLEAN.replace(".wav", ""),
        CLEAN.replace("ù", "u\u0300").replace("ç", "c\u0327").replace(" o ", "\u00a0o\u2028"),
        CLEAN.replace(" o ", "\no\n\n"),
        CLEAN.rstrip(),
        "My recordings, spring\n\n" + CLEAN,
        'The "spring audio, text by us\n' + CLEAN,
        "sep=,\n" + CLEAN,
        BODY,
        "My recordings\n" + BODY,
        "audio;text;\nclips/a.wav;Più, o meno;\nclips/b ç.wav;null;\n",
        'text\tFile name\n"Più,\no meno"\tclips/a.wav\nnull\tclips/b ç.wav\n',
        "audio|text\nclips/a.wav|Più, o meno\naudio|text\nclips/b ç.wav|null\n",
        "Più, o meno | clips/a.wav | 2.5\nnull | clips/b ç.wav | 1.0\n",
        '"audio" , "text"\n"clips/a.wav" , "Più, o meno"\n"clips/b ç.wav" , "null"\n',
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, content):
    corpus = read(content)
    assert (texts(corpus), corpus.rejections) == (ROWS, [])


def test_a_table_may_be_compressed(read):
    assert texts(read(gzip.compress(CLEAN.encode()), "t.csv.gz")) == ROWS


@given(
    st.lists(
        st.text(st.sampled_from(list("aè \"',;|\t=0\\\n")), max_size=12), min_size=1, max_size=4
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([1, -1]),
)
def test_any_text_survives_a_csv_writer(read, written, separator, order):
    buffer = io.StringIO()
    rows = [("audio", "text"), *(("clips/a.wav", text) for text in written)]
    csv.writer(buffer, delimiter=separator).writerows(row[::order] for row in rows)
    assert [row.text for row in read(buffer.getvalue()).rows] == list(map(clean, written))


@given(st.lists(st.text(st.sampled_from(list('a ",')), max_size=6), min_size=1, max_size=5))
def test_no_row_is_lost_to_a_stray_quote(read, written):
    corpus = read("audio,text\n" + "".join(f"clips/a.wav,{text}\n" for text in written))
    lines = [row.line for row in corpus.rows + corpus.rejections]
    assert sorted(lines) == list(range(2, len(written) + 2))


def test_values_stay_as_typed(read):
    content = "id;audio;text;start;end\n007;clips/a.wav;1,5;0,5;2\n8;clips/a.wav;NA;1:02.5;-1\n"
    assert [(row.name, row.text, *row.clip[1:3]) for row in read(content).rows] == [
        ("007", "1,5", 0.5, 2),
        ("8", "NA", 62.5, None),
    ]


def test_joiners_are_spelling(read):
    assert read("audio,text\nclips/a.wav,a\u200cb\u200d\n").rows[0].text == "a\u200cb\u200d"


def test_optional_columns(read):
    header = "File,Text,Speaker ID,Language,start_ms,end_ms,CTC text,text.prev,Split\n"
    (row,) = read(header + "clips/a.wav,Hej!,s 1,Swedish,250,1500,hej,Ja.,Dev\n").rows
    assert row[4:10] == ("Hej!", "s 1", "sv", "valid", "hej", "Ja.")
    assert row.clip[1:3] == (0.25, 1.5)


def test_columns_without_a_header_are_told_by_their_content(read):
    rows = ["u1|a|anna|sv|train|ja tack", "u2|c1|anna|sv|test|nej", "u3|c2|bo|sv|train|jo"]
    corpus = read("\n".join([*rows, "u4|b ç|bo|sv|train|så"]))
    assert corpus.rows[1][3:8] == ("u2", "nej", "anna", "sv", "test")
    assert "2 is the audio" in corpus.notes[0] and "6 is the text" in corpus.notes[0]


@pytest.mark.parametrize("separator", "\t,")
def test_an_unclosed_quote_is_text(read, separator):
    content = 'path,sentence,votes\nclips/a.wav,"hello,2\nclips/c1.wav,there",0\n'
    corpus = read((content + 'clips/c2.wav,"Yes" I said,1\n').replace(",", separator))
    assert texts(corpus) == [("a", '"hello'), ("c1", 'there"'), ("c2", '"Yes" I said')]


def test_bad_rows_are_rejected_with_their_line(read):
    """gone.wav is in the folder above, which the other rows do not start from."""
    corpus = read(CLEAN + "gone.wav,x\nclips/a.wav,one, two\n,x\ntouch ran |,x\n")
    assert texts(corpus) == ROWS
    assert reasons(corpus) == [
        (4, "audio file not found"),
        (5, "more cells than columns"),
        (6, "no audio path"),
        (7, "audio file not found"),
    ]


def test_a_first_row_without_its_audio_is_not_taken_for_a_header(read):
    assert reasons(read("clips/z.wav,one two\n" + BODY)) == [(1, "audio file not found")]


def test_bad_values_are_rejected(read):
    cells = ["x,,,", "2,1,,", "0,50000,,", ",,Gibberish,", ",,,holdout", "nan,,,"]
    corpus = read("audio,text,start,end,lang,split\n" + "".join(f"a.wav,t,{c}\n" for c in cells))
    assert [reason for _, reason in reasons(corpus)] == [
        "not a time in seconds",
        "impossible times",
        "a time past 12 hours",
        "unknown language",
        "split is not train, valid or test",
        "not a time in seconds",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "line 2: not utf-8.*--encoding"),
        (CLEAN.encode("utf-16-le"), "line 1: not utf-8.*--encoding"),
        ("audio,text,sentence\n", "'text' and 'sentence'.*--text_column"),
        ("c1|Mr. One|Mister One\n", "column 2 and column 3.*--text_column"),
        ("a.wav,0,1.5,one two\na.wav,1.5,3,three\n", "may be times"),
        ("audio,seconds,size\nclips/a.wav,1,2\n", "no text column"),
        ("audio,gender\nclips/a.wav,female\n", "no text column"),
        ("clips/a.wav,1.5\n", "no text column"),
        ("name,age\nx,3\n", "no audio column"),
        ("audio,text\n" + "x" * 1_000_001, "line 2: over 1,000,000"),
    ],
    ids=range(10),
)
def test_a_doubt_is_named(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_options_settle_a_doubt(read):
    content = "Ljud,mening,text\n" + BODY.replace("\n", ",other\n")
    options = {"encoding": "cp1252", "audio_column": "ljud", "text_column": "Mening"}
    assert texts(read(content.encode("cp1252"), **options)) == ROWS
    assert texts(read("c1|Mr. One|Mister One\n", text_column="3")) == [("c1", "Mister One")]
    with pytest.raises(UserError, match="no column 'txt'"):
        read(CLEAN, text_column="txt")


def test_a_third_column_is_ctc_text_if_it_restates_the_second_or_is_named(read):
    def both(content, **options):
        return [(row.name, row.text, row.text_ctc) for row in read(content, **options).rows]

    assert both("clips/a.wav,晴れ。,晴れ\n") == [("a", "晴れ。", "晴れ")]
    assert both("clips/a.wav,Hi there!,hi there\n") == [("a", "Hi there!", "hi there")]
    assert both("clips/a.wav,雨だ。,雨 だ\n") == [("a", "雨だ。", "雨 だ")]
    reading = "clips/a.wav,晴れ。,はれ\n"
    assert both(reading, text_ctc_column="3") == [("a", "晴れ。", "はれ")]
    assert both(reading, text_column="2") == [("a", "晴れ。", "")]
    for content in (reading, "clips/a.wav,hi there,Hi there\n"):
        with pytest.raises(UserError, match="column 2 and column 3"):
            read(content)
    with pytest.raises(UserError, match="--text_ctc_column"):
        read(CLEAN, text_ctc_column="kana")
