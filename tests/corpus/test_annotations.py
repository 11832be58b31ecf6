"""ELAN, Praat, CHAT, STM and Label Studio: each gives the data/ of a clean table of times."""

import json
import shutil
from html import escape
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

import forms
from asrtune.corpus.annotations.tiers import overlapping
from asrtune.corpus.readers import read_corpus
from asrtune.corpus.readers.options import ReadOptions
from asrtune.corpus.readers.paths import Finder
from asrtune.corpus.source import Source
from asrtune.errors import UserError
from helpers import DEMO, SENTENCES, prepare, rejected, tables, write_recording


class Turn(NamedTuple):
    speaker: str
    start: float
    end: float
    text: str


def by_speaker(turns):
    return {
        name: [t for t in turns if t.speaker == name] for name in sorted({t.speaker for t in turns})
    }


def eaf(tiers, header="", origin=0):
    """`tiers` are by name. One whose name has a slash depends on the tier before the slash."""
    slots, body = [], ""
    for name, turns in tiers.items():
        parent, _, own = name.rpartition("/")
        depends = f' PARENT_REF="{parent}"' if parent else ""
        body += f'<TIER LINGUISTIC_TYPE_REF="default-lt" TIER_ID="{own}"{depends}>\n'
        for n, turn in enumerate(turns):
            kind, place = "REF", f'ANNOTATION_REF="{parent}{n}"'
            if not parent:
                slots += [round(1000 * time) - origin for time in turn[1:3]]
                kind = "ALIGNABLE"
                place = f'TIME_SLOT_REF1="t{len(slots) - 2}" TIME_SLOT_REF2="t{len(slots) - 1}"'
            body += f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{own}{n}" {place}>'
            body += f"<ANNOTATION_VALUE>{escape(turn.text)}</ANNOTATION_VALUE>"
            body += f"</{kind}_ANNOTATION></ANNOTATION>\n"
        body += "</TIER>\n"
    order = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{n}" TIME_VALUE="{v}"/>' for n, v in enumerate(slots)
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT FORMAT="3.0" VERSION="3.0">\n'
        f'<HEADER TIME_UNITS="milliseconds">{header}</HEADER>\n<TIME_ORDER>{order}</TIME_ORDER>\n'
        f"{body}</ANNOTATION_DOCUMENT>\n"
    )


def layered_eaf(turns):
    tiers = {}
    for name, mine in by_speaker(turns).items():
        tiers[f"ref@{name}"] = [t._replace(text=f"talk.{n}") for n, t in enumerate(mine)]
        tiers[f"ref@{name}/tx@{name}"] = mine
        tiers[f"ref@{name}/ft@{name}"] = [t._replace(text="A translation.") for t in mine]
    media = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/old/talk.flac" MIME_TYPE="audio/flac" '
    return eaf(tiers, f'{media}TIME_ORIGIN="500"/>', origin=500)


def textgrid(tiers, short=False):
    def field(name, value):
        value = '"{}"'.format(value.replace('"', '""')) if isinstance(value, str) else value
        return str(value) if short else f"    {name} = {value} "

    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", field("xmin", 0)]
    lines += [field("xmax", 99), "<exists>" if short else "tiers? <exists> "]
    lines += [field("size", len(tiers)), *["item []: "] * (not short)]
    for number, (name, turns) in enumerate(tiers.items(), 1):
        ends = [0, *(turn.end for turn in turns)]
        spans = [
            s for t, end in zip(turns, ends, strict=False) for s in ((end, t.start, ""), t[1:])
        ]
        lines += [*[f"  item [{number}]:"] * (not short), field("class", "IntervalTier")]
        lines += [field("name", name), field("xmin", 0), field("xmax", 99)]
        lines.append(field("intervals: size", len(spans)))
        for n, span in enumerate(spans, 1):
            lines += [f"    intervals [{n}]:"] * (not short)
            lines += map(field, ("xmin", "xmax", "text"), span)
    return "\n".join(lines) + "\n"


def chat(turns):
    lines = [
        f"*{t.speaker}:\t{t.text} \x15{t.start * 1000:.0f}_{t.end * 1000:.0f}\x15" for t in turns
    ]
    head = "@UTF8\n@Begin\n@Participants:\tANN Adult, BOB Adult\n@Media:\ttalk, audio\n"
    return head + "\n%com:\ta remark\n".join(lines) + "\n@End\n"


def stm(turns):
    lines = [f"talk 1 {t.speaker} {t.start} {t.end} <o,f0,female> {t.text}" for t in turns]
    return "\n".join([";; a comment", "talk 1 x 0 1 IGNORE_TIME_SEGMENT_IN_SCORING", *lines])


def label_studio(turns):
    results = [
        {"id": f"r{n}", "type": kind, "value": {"start": t.start, "end": t.end, key: [value]}}
        for n, t in enumerate(turns)
        for kind, key, value in [("labels", "labels", t.speaker), ("textarea", "text", t.text)]
    ]
    made = [{"result": results}, {"result": [], "was_cancelled": True}]
    task = {"id": 1, "data": {"audio": "/data/upload/3/0a1b2c3d-talk.flac"}, "annotations": made}
    return json.dumps([task], indent=2)


def label_studio_min(turns):
    regions = [{"start": t.start, "end": t.end, "labels": [t.speaker]} for t in turns]
    task = {"audio": "s3://bucket/talk.flac", "annotator": 1, "annotation_id": 1, "labels": regions}
    return json.dumps([task | {"transcription": [t.text for t in turns]}])


WRITERS = {
    "talk.eaf": lambda turns: eaf(by_speaker(turns)),
    "other name.EAF": layered_eaf,
    "talk.TextGrid": lambda turns: textgrid(by_speaker(turns)).encode("utf-16"),
    "talk.textgrid": lambda turns: textgrid(by_speaker(turns), short=True).replace("\n", "\r\n"),
    "session.cha": chat,
    "all.stm": stm,
    "project-1.json": label_studio,
    "project-1-min.json": label_studio_min,
}


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("talk")
    names = [n for n in SENTENCES if DEMO[n]["text"][:-1].replace(" ", "").isalpha()][:8]
    _, cues = write_recording(folder / "talk", [part for name in names for part in (1, name)])
    turns = [Turn(("ANN", "BOB")[n % 2], a, b, text) for n, (text, a, b) in enumerate(cues)]
    rows = "".join("\t".join(map(str, ("talk.flac", *turn))) + "\n" for turn in turns)
    table = forms.write(folder / "t.tsv", f"audio\tspeaker\tstart\tend\ttext\n{rows}")
    return folder / "talk.flac", turns, prepare(folder / "out", data=table)


def clips_of(chosen):
    """Whatever their ids and their splits. CHAT's speakers have their file's name before theirs."""
    found = tables(chosen, "text", "utt2digest", "utt2spk")
    return sorted(
        (text, found[split, "utt2digest"][key], found[split, "utt2spk"][key][-3:])
        for split in ("train", "valid", "test")
        for key, text in found[split, "text"].items()
    )


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("by_folder", [False, True])
def test_a_form_gives_the_data_of_a_clean_table(tmp_path, talk, name, by_folder):
    audio, turns, clean = talk
    path = write(tmp_path / "in" / name, WRITERS[name](turns))
    shutil.copy(audio, path.parent)
    chosen = prepare(tmp_path, data=path.parent if by_folder else path)
    assert clips_of(chosen) == clips_of(clean) and rejected(chosen) == []


def read(folder, name, content, *tiers):
    write(folder / "talk.flac", b"")
    source = Source(location=str(write(folder / name, content)))
    return read_corpus([(source, "")], "it", ReadOptions(Finder(folder), tiers=tiers))


@pytest.mark.parametrize("name", WRITERS)
def test_overlapping_speech_is_taught_as_nobodys(tmp_path, name):
    spans = [("ANN", 1, 5), ("BOB", 3, 3.5), ("BOB", 6, 8.1), ("ANN", 8, 12), ("BOB", 13, 15)]
    corpus = read(tmp_path, name, WRITERS[name]([Turn(*span, "sì .") for span in spans]))
    assert sorted(row.clip.start for row in corpus.rows) == [6, 8, 13]
    assert [reason[:18] for _, _, reason in corpus.left_out] == ["overlapping speech"] * 2


@pytest.mark.parametrize("name", WRITERS)
def test_text_in_any_script_is_read_as_it_was_written(tmp_path, name):
    texts = ["Perché così?", "日本語です", "नमस्ते दुनिया", "Привет, мир!"]
    turns = [Turn("ANN", 2 * n, 2 * n + 1, text) for n, text in enumerate(texts, 1)]
    assert [row.text for row in read(tmp_path, name, WRITERS[name](turns)).rows] == texts


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 8)), max_size=8))
def test_overlaps_are_all_the_pairs_that_share_time(starts_and_lengths):
    spans = [(start, start + length) for start, length in starts_and_lengths]
    pairs = ((n, m) for n in range(len(spans)) for m in range(len(spans)) if n != m)
    wanted = {n for n, m in pairs if spans[n][0] < spans[m][1] and spans[m][0] < spans[n][1]}
    assert overlapping(spans) == wanted


@pytest.mark.parametrize(("name", "writer"), [("talk.eaf", eaf), ("talk.TextGrid", textgrid)])
def test_where_the_transcripts_tier_is_unclear_each_is_listed_with_a_sample(tmp_path, name, writer):
    layers = {"Ladin": 'Bun dì, "Tone"', "Deutsch": "Guten Tag", "phones": "b"}
    content = writer({tier: [Turn("", 1, 2, text)] for tier, text in layers.items()})
    with pytest.raises(UserError, match=r"(?s)--tier.*Ladin: Bun dì.*Deutsch: Guten Tag.*phones"):
        read(tmp_path, name, content)
    assert [row.text for row in read(tmp_path, name, content, "lad*").rows] == [layers["Ladin"]]
    with pytest.raises(UserError, match="no tier has such a name"):
        read(tmp_path, name, content, "French")


@pytest.mark.parametrize(
    ("name", "marked", "said"),
    [
        (
            "session.cha",
            "&-um <I want> [/] I wanna [: want to] (.) go &=laughs .",
            "um I want I wanna go.",
        ),
        (
            "session.cha",
            "+< no:: , ice+cream for Santa_Claus +...",
            "no, ice cream for Santa Claus...",
        ),
        ("session.cha", "one \x151000_1500\x15 two\n\tthree ?", "one two three?"),
        ("session.cha", "xxx there .", None),
        (
            "all.stm",
            "(%hesitation) { it's / it is } (a) the(2) {NOISE} <sil> end",
            "it's a the end",
        ),
        ("all.stm", "the <unk> end", None),
        ("talk.eaf", "sì [ride] ((tossisce)) (0.5) va bene", "sì va bene"),
        ("talk.eaf", "va [inaudible] bene", None),
        ("talk.textgrid", 'due\nrighe ""', 'due righe ""'),
    ],
)
def test_marks_go_and_a_turn_with_an_unknown_word_is_left_out(tmp_path, name, marked, said):
    turns = [Turn("ANN", 1, 2, marked), Turn("ANN", 3, 4, "sì")]
    corpus = read(tmp_path, name, WRITERS[name](turns))
    found = [(row.clip.start, row.clip.end, row.text) for row in corpus.rows[:-1]]
    assert (found, len(corpus.left_out)) == (([(1, 2, said)], 0) if said else ([], 1))


def test_an_stm_file_finds_its_recordings_in_the_next_folder_and_keeps_their_channels(tmp_path):
    write(tmp_path / "sph/a.sph", b""), write(tmp_path / "sph/b.sph", b"")
    write(tmp_path / "stm/all.stm", "a A x 1 3 uno\na B y 2 4 due\nb 1 z 0 1 tre\nb 1 z soon\n")
    source = Source(location=str(tmp_path))
    corpus = read_corpus([(source, "")], "it", ReadOptions(Finder(tmp_path)))
    places = [(row.clip.recording.path[-5:], row.clip.recording.channel) for row in corpus.rows]
    assert places == [("a.sph", 0), ("a.sph", 1), ("b.sph", 0)]
    assert [rejection.line for rejection in corpus.rejections] == [4]


@pytest.mark.parametrize("name", ["talk.eaf", "talk.TextGrid"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.8])
def test_a_file_that_is_not_whole_is_named(tmp_path, name, kept):
    tiers = {"A": [Turn("A", n, n + 0.5, "sì") for n in range(1, 9)]}
    content = (eaf if name == "talk.eaf" else textgrid)(tiers)
    with pytest.raises(UserError, match=rf"{name}.*not a whole"):
        read(tmp_path, name, content[: round(kept * len(content))])


def test_label_studios_whole_clips_and_tasks_that_nobody_has_done(tmp_path):
    data = {"audio": "/data/local-files/?d=talk.flac"}
    made = [{"result": [{"type": "textarea", "value": {"text": ["Uno,", "due."]}}]}]
    tasks = [{"data": data, "annotations": annotations} for annotations in (made, [])]
    corpus = read(tmp_path, "export.json", json.dumps(tasks))
    assert [row.text for row in corpus.rows] == ["Uno, due."] and len(corpus.left_out) == 1
    flat = [{"audio": "talk.flac", "transcription": ["Uno,", "due."]}]
    assert read(tmp_path, "flat.json", json.dumps(flat)).rows[0].text == "Uno, due."
