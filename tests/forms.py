"""One small corpus, written in every form that stage 1 takes. Each writer returns its --data."""

import csv
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import kaldiio
import lhotse
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

FORMS = {}


class Clip(NamedTuple):
    id: str
    audio: Path
    text: str
    speaker: str
    split: str


def form(writer):
    FORMS[writer.__name__] = writer
    return writer


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content, encoding="utf-8")
    return path


def place(clip, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(clip.audio, path)


def by_split(clips, valid="valid"):
    names = {"train": "train", "valid": valid, "test": "test"}
    return {name: [c for c in clips if c.split == split] for split, name in names.items()}


def table(path, rows, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def json_lines(path, items):
    return write(path, "".join(json.dumps(item) + "\n" for item in items))


def clean(folder, clips):
    return table(folder / "clean.csv", [Clip._fields, *clips])


@form
def folder_of_tables(folder, clips):
    for n, part in enumerate((clips[:5], clips[5:])):
        table(folder / f"day{n}.{'ct'[n]}sv", [Clip._fields, *part], delimiter=",\t"[n])
    table(folder / "speakers.csv", [("speaker", "age"), ("1", "30")])
    return folder


@form
def headerless_lists(folder, clips):
    for name, part in by_split(clips, "val").items():
        write(folder / f"{name}_list.txt", "".join(f"{c.id}|{c.text}\n" for c in part))
    for clip in clips:
        place(clip, folder / "wavs" / clip.audio.name)
    return folder


@form
def workbook(folder, clips):
    book = openpyxl.Workbook()
    book.active.append(["Recorded in spring"])
    for name, part in by_split(clips, "Dev").items():
        sheet = book.create_sheet(name)
        for row in [["My corpus"], [], [None, "Audio File", "Transcript", "Speaker"]]:
            sheet.append(row)
        for c in part:
            sheet.append([None, str(c.audio), c.text, int(c.speaker)])
        sheet.merge_cells("D4:D5")
    book.save(folder / "corpus.xlsx")
    return folder / "corpus.xlsx"


@form
def json_list(folder, clips):
    items = [c._asdict() | {"audio": {"path": str(c.audio)}} for c in clips]
    return write(folder / "corpus.json", json.dumps(items, indent=2))


@form
def nemo(folder, clips):
    for name, part in by_split(clips).items():
        items = (
            {
                "audio_filepath": str(c.audio),
                "duration": 1.2,
                "text": c.text,
                "speaker": int(c.speaker),
            }
            for c in part
        )
        json_lines(folder / f"{name}_manifest.json", items)
    return folder


@form
def transcripts_beside(folder, clips):
    for n, c in enumerate(clips):
        path = folder / c.split / c.speaker / c.audio.name
        place(c, path)
        name = [f"{c.id}.txt", f"{c.id}.lab", f"{c.id}.TXT", f"{path.name}.txt"][n % 4]
        write(path.with_name(name), "\ufeff" + c.text.replace(" ", "\r\n", 1) + "\n")
        write(path.with_name(f"._{path.name}"), "left by macOS")
    write(folder / "README.txt", "About")
    return folder


@form
def librispeech(folder, clips):
    for name, part in by_split(clips, "dev").items():
        for c in part:
            chapter = folder / "LibriSpeech" / f"{name}-clean-100" / c.speaker / "7"
            place(c, chapter / c.audio.name)
            lines = (f"{o.id} {o.text}\n" for o in part if o.speaker == c.speaker)
            write(chapter / f"{c.speaker}-7.trans.txt", "".join(lines))
    write(folder / "LibriSpeech/SPEAKERS.TXT", ";ID | SEX\n")
    return folder


@form
def common_voice(folder, clips):
    home = folder / "cv-corpus-22.0-2025-06-20/it"
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\tlocale\tsegment\n"
    parts = by_split(clips, "dev") | {"validated": clips, "invalidated": clips[:1], "other": []}
    for name, part in parts.items():
        rows = (f"{c.speaker}\t{c.audio.name}\tab\t{c.text}\t2\t\tit\t\n" for c in part)
        write(home / f"{name}.tsv", header + "".join(rows))
    write(home / "clip_durations.tsv", "clip\tduration[ms]\n")
    for clip in clips:
        place(clip, home / "clips" / clip.audio.name)
    return folder


@form
def common_voice_with_a_small_train_table(folder, clips):
    common_voice(folder, clips)
    (table,) = folder.rglob("train.tsv")
    write(table, "".join(table.read_text().splitlines(keepends=True)[:3]))
    return folder


@form
def common_voice_spontaneous(folder, clips):
    lines = ["client_id\taudio_id\taudio_file\tprompt_id\tprompt\ttranscription\tlanguage\tsplit"]
    for n, c in enumerate(clips):
        split = {"train": ("train", "unassigned")[n % 2], "valid": "dev", "test": "test"}[c.split]
        text = c.text.replace(" ", " [disfluency] ", 1) + " [noise]"
        lines.append(f"{c.speaker}\t{n}\t{c.audio.name}\t1\tCome stai?\t{text}\tA dialect\t{split}")
        place(c, folder / "audios" / c.audio.name)
    write(folder / "ss-corpus-it.tsv", "\n".join(lines))
    write(
        folder / "ss-reported-audios-it.tsv", f"audio_file\tsentence\n{c.audio.name}\tToo quiet\n"
    )
    return folder


@form
def fleurs(folder, clips):
    for name, part in by_split(clips, "dev").items():
        rows = (
            f"{n}\t{c.audio.name}\t{c.text}\t{c.text.lower()}\t{' '.join(c.text)} |\t9600\tMALE\n"
            for n, c in enumerate(part)
        )
        write(folder / f"it_it/{name}.tsv", "".join(rows))
        for clip in part:
            place(clip, folder / "it_it/audio" / name / clip.audio.name)
    return folder


@form
def kaldi(folder, clips):
    for name, part in by_split(clips, "dev").items():
        home = folder / "data" / name
        write(home / "text", "".join(f"{c.id}\t{c.text}\r\n" for c in reversed(part)))
        write(home / "utt2spk", "".join(f"{c.id} {c.speaker}\n" for c in part))
        audio = {c.id: soundfile.read(c.audio, dtype="int16")[::-1] for c in part}
        kaldiio.save_ark(str(home / "wav.ark"), audio, str(home / "wav.scp"))
    write(
        folder / "data/train/wav.scp",
        "".join(f"{c.id} cat '{c.audio}' |\n" for c in by_split(clips)["train"]),
    )
    write(folder / "data/lang/words.txt", "<eps> 0\n")
    return folder / "data"


def lhotse_sets(clips):
    recordings = lhotse.RecordingSet.from_recordings(
        lhotse.Recording.from_file(c.audio) for c in clips
    )
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(
            c.id,
            c.id,
            0,
            recordings[c.id].duration,
            text=c.text,
            speaker=c.speaker,
            language="Italian",
        )
        for c in clips
    )
    return recordings, supervisions


@form
def lhotse_supervisions(folder, clips):
    for name, part in by_split(clips, "dev").items():
        for kind, manifest in zip(("recordings", "supervisions"), lhotse_sets(part), strict=True):
            manifest.to_file(folder / f"demo_{kind}_{name}.jsonl.gz")
    return folder


@form
def lhotse_cuts(folder, clips):
    for name, part in by_split(clips, "dev").items():
        lhotse.CutSet.from_manifests(*lhotse_sets(part)).to_file(folder / f"cuts_{name}.jsonl.gz")
    return lhotse_supervisions(folder, clips)


@form
def audiofolder(folder, clips):
    for name, part in by_split(clips, "validation").items():
        rows = [(c.audio.name, c.text, c.speaker) for c in part]
        table(folder / name / "metadata.csv", [("file_name", "transcription", "speaker_id"), *rows])
        for clip in part:
            place(clip, folder / name / clip.audio.name)
    return folder


def embedded(clips):
    """The last clip is given by its path alone, as the format allows."""
    audio = [{"bytes": c.audio.read_bytes(), "path": c.audio.name} for c in clips]
    audio[-1] = {"bytes": None, "path": str(clips[-1].audio)}
    return pa.table({
        "file": [f"/publisher/{c.audio.name}" for c in clips],
        "audio": pa.array(audio, pa.struct({"bytes": pa.binary(), "path": pa.string()})),
        "transcription": [c.text.lower() for c in clips],
        "raw_transcription": [c.text for c in clips],
        "speaker_id": [int(c.speaker) for c in clips],
    })  # fmt: skip


@form
def parquet(folder, clips):
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for name, part in by_split(clips, "validation").items():
        pq.write_table(
            embedded(part), folder / f"data/{name}-00000-of-00001.parquet", row_group_size=3
        )
    return folder


@form
def saved_to_disk(folder, clips):
    import datasets

    parts = by_split(clips, "validation").items()
    datasets.DatasetDict({n: datasets.Dataset(embedded(p)) for n, p in parts}).save_to_disk(folder)
    return folder


@form
def parquet_of_arrays(folder, clips):
    rows = []
    for c in clips:
        samples, rate = soundfile.read(c.audio, dtype="float32")
        rows.append(c._asdict() | {"audio": {"array": samples.tolist(), "sampling_rate": rate}})
    pq.write_table(pa.Table.from_pylist(rows), folder / "corpus.parquet")
    return folder / "corpus.parquet"
