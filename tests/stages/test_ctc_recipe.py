"""CTC models through the stages."""

import json
import sys

import pytest

import forms
from asrtune.corpus.kaldi import read_values
from asrtune.errors import UserError
from helpers import (
    ROOT,
    SENTENCES,
    STAGES,
    audio_path,
    call,
    card_writes_as_trained,
    experiment,
    exported_as_trained,
    read_json,
    run_stages,
)

STOCK = """
import json, sys, kaldiio, torch
from transformers import AutoModelForCTC, AutoProcessor
texts = {}
for folder, scp in zip(sys.argv[1::2], sys.argv[2::2]):
    model = AutoModelForCTC.from_pretrained(folder)
    processor = AutoProcessor.from_pretrained(folder)
    for key, (rate, samples) in kaldiio.load_scp(scp).items():
        inputs = processor(audio=samples.astype("float32"), sampling_rate=rate, return_tensors="pt")
        path = model(**inputs).logits.argmax(-1)
        text = processor.batch_decode(path, skip_special_tokens="granite" in folder)[0]
        texts.setdefault(folder, {})[key] = " ".join(text.split())
print(json.dumps(texts))
"""


def test_the_saved_model_gives_the_scored_text_in_a_new_process(tmp_path, corpus, small_ctc):
    runs = {
        "kept": ("wav2vec2", "lora", "vocabulary=keep"),
        "letters": ("wav2vec2", "full", "vocabulary=characters"),
        "pieces": ("hubert", "lora", "vocabulary=pieces"),
        "mms": ("mms", "lora", "loss=mean"),
        "granite": ("granite", "lora", "vocabulary=auto"),
        "granite_pieces": ("granite", "lora", "vocabulary=pieces"),
    }
    arguments, scored = [], {}
    for tag, (kind, method, setting) in runs.items():
        options = {
            "data": corpus,
            "lang": "it",
            "model": small_ctc(kind),
            "method": method,
            "tag": tag,
        }
        chosen = experiment(tmp_path, "max_steps=2", f"model_conf.{setting}", **options)
        run_stages(chosen, *STAGES, "export")
        assert exported_as_trained(chosen, "hub" if method == "full" else "lora"), tag
        if tag in ("letters", "granite_pieces"):
            assert card_writes_as_trained(
                chosen, "hub" if method == "full" else "lora", tmp_path / tag
            )
        arguments += [chosen.folder / "model", chosen.data / "test/wav.scp"]
        scored[str(arguments[-2])] = read_values(chosen.folder / "decode/tuned/test/text")
        assert all(scored[str(arguments[-2])].values())
        assert "tuned_short" not in read_json(chosen.folder / "results.json")["sets"]["test"]
    result = call(tmp_path, sys.executable, "-c", STOCK, *arguments)
    assert result.returncode == 0, result.stderr
    stock = json.loads(result.stdout.replace("<s>", "").replace("</s>", "").replace("<unk>", ""))
    assert {k: {i: " ".join(t.split()) for i, t in v.items()} for k, v in stock.items()} == scored

    lines = [
        line.split() for line in (chosen.folder / "decode/tuned/test/ctm").read_text().splitlines()
    ]
    assert [line[4] for line in lines] == " ".join(scored[str(arguments[-2])].values()).split()


def test_the_method_is_full_only_for_a_new_vocabulary(tmp_path, small_ctc):
    def method(text, kind, *overrides):
        table = forms.table(tmp_path / "c.csv", [("audio", "text"), (audio_path("added"), text)])
        return experiment(tmp_path, *overrides, data=table, lang="it", model=small_ctc(kind)).method

    assert method("Added.", "wav2vec2") == method("Più", "granite") == "lora"
    assert (
        method("Più", "wav2vec2") == method("Added.", "xls-r") == method("Да", "granite") == "full"
    )
    assert method("Più", "wav2vec2", "lora.rank=4") == "lora"
    assert experiment(tmp_path / "demo", model=small_ctc("wav2vec2")).method == "full"
    with pytest.raises(UserError, match="greedily"):
        method("Più", "wav2vec2", "beam_size=5")


def test_stage_2_has_the_frame_budget_and_builds_from_training_text_alone(
    tmp_path, corpus, small_ctc
):
    with open(corpus, "a", encoding="utf-8") as table:
        table.write(f"{audio_path('added')},{'più ' * 30},train\n")
        table.write(f"{audio_path(SENTENCES[30])},{'ø ' * 300},test\n")
    chosen = experiment(tmp_path, data=corpus, lang="it", model=small_ctc("wav2vec2"))
    run_stages(chosen, "prepare", "stats")
    needed, frames = read_values(chosen.folder / "stats/train/budget")["added"].split()
    reason = read_values(chosen.folder / "stats/left_out")["added"]
    assert reason == f"more tokens than frames: it needs 119 and has {frames}" and needed == "119"
    assert {"ù", "ø"} & read_json(chosen.vocabulary / "vocab.json").keys() == {"ù"}
    assert SENTENCES[30] in read_values(chosen.data / "test/text")
    assert experiment(tmp_path).tag == chosen.tag


@pytest.mark.parametrize(
    ("recipe", "writer", "kind"),
    [("fleurs", forms.fleurs, "granite"), ("commonvoice", forms.common_voice, "xls-r")],
)
def test_a_recipe_runs_on_a_local_copy_of_its_layout(
    tmp_path, clips, small_ctc, recipe, writer, kind
):
    writer(tmp_path / "copy", clips)
    options = ["--lang", "it", "--model", small_ctc(kind), "--workdir", "work"]
    options += ["--set", "max_steps=2", "--stop_stage", 1]
    result = call(tmp_path, ROOT / "egs" / recipe / "run.sh", *options, **{recipe.upper(): "copy"})
    assert result.returncode == 0, result.stderr
    chosen = experiment(tmp_path / "work", stage=2)
    assert run_stages(chosen, *STAGES[1:], "export") == [*STAGES[1:], "export"]
    scores = read_json(chosen.folder / "results.json")["sets"]["test"]
    assert scores["tuned"]["utterances"] == 2
    assert (scores["base"]["cer"] == 100) == (kind == "xls-r")  # which has no head to write with
