import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtune.corpus.rows import ReadOptions
from asrtune.corpus.table import read_table
from asrtune.corpus.text import clean
from asrtune.errors import UserError

CLEAN = 'audio,text\nclips/a.wav,"Più, o meno"\nclips/b c.wav,null\n'
ROWS = [("a", "Più, o meno"), ("b c", "null")]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    (folder / "clips").mkdir()
    for name in ("a.wav", "b c.wav"):
        (folder / "clips" / name).touch()

    def read(content, **options):
        (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(folder / "t.csv", ReadOptions(folder, **options))

    return read


def texts(corpus):
    return [(row.name, row.text) for row in corpus.rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n,\n"),
        CLEAN.replace("audio,text", " Path , SENTENCE"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("ù", "u\u0300").replace(" o ", "\u00a0o\u2028"),
        CLEAN.replace(" o ", "\no "),
        CLEAN.rstrip(),
        "My recordings, spring\n\n" + CLEAN,
        "audio;text;\nclips/a.wav;Più, o meno;\nclips/b c.wav;null;\n",
        'text\tFile name\n"Più, o meno"\tclips/a.wav\nnull\tclips/b c.wav\n',
        "audio|text\nclips/a.wav|Più, o meno\naudio|text\nclips/b c.wav|null\n",
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, content):
    corpus = read(content)
    assert (texts(corpus), corpus.rejections) == (ROWS, [])


@given(
    st.lists(
        st.text(st.sampled_from(list("aè \"',;|\t=0\\")), max_size=12), min_size=1, max_size=4
    ),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives_a_csv_writer(read, written, separator):
    buffer = io.StringIO()
    rows = [("audio", "text"), *(("clips/a.wav", text) for text in written)]
    csv.writer(buffer, delimiter=separator).writerows(rows)
    assert [row.text for row in read(buffer.getvalue()).rows] == list(map(clean, written))


def test_values_stay_as_typed(read):
    row = read("id;audio;text;start;end\n007;clips/a.wav;1,5;0,5;2\n").rows[0]
    assert (row.name, row.text, row.clip.start, row.clip.end) == ("007", "1,5", 0.5, 2)


def test_an_unclosed_quote_in_a_tab_separated_file_is_text(read):
    corpus = read('path\tsentence\nclips/a.wav\t"hello\nclips/b c.wav\tthere"\n')
    assert texts(corpus) == [("a", '"hello'), ("b c", 'there"')]


def test_bad_rows_are_rejected_with_their_line(read):
    corpus = read(CLEAN + "gone.wav,x\nclips/a.wav,one, two\n,x\ntouch ran |,x\n")
    assert texts(corpus) == ROWS
    assert [(r.line, r.reason.split(":")[0]) for r in corpus.rejections] == [
        (4, "audio file not found"),
        (5, "more cells than the header"),
        (6, "no audio path"),
        (7, "audio file not found"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "line 2: not utf-8.*--encoding"),
        ('audio,text\nclips/a.wav,"one\nclips/b c.wav,two"\n', "line 2: a cell opens with"),
        ('audio,text\nclips/a.wav,"one\n', "line 2: a cell opens with"),
        ("audio,text,sentence\n", "'text' and 'sentence'.*--text_column"),
        ("clips/a.wav,one\n", "no header"),
        ("audio,text\n" + "x" * 100_001, "line 2: over 100,000"),
    ],
    ids=range(6),
)
def test_a_doubt_is_named(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_options_settle_a_doubt(read):
    content = CLEAN.replace("audio,text", "ljud,mening").encode("cp1252")
    assert (
        texts(read(content, encoding="cp1252", audio_column="Ljud", text_column="mening")) == ROWS
    )
