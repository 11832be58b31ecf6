"""Models as people have them: adapters, a Trainer's checkpoints, and their languages."""

import json
import shutil

import peft
import pytest
import torch
from transformers import AutoModelForCTC, WhisperForConditionalGeneration

from asrtune import api, language
from asrtune.errors import UserError
from asrtune.models.ctc.mms import adapter_for
from asrtune.models.resolving import resolve_model
from helpers import SENTENCES, TINY, speech


def test_an_adapter_is_merged_once_with_the_base_that_it_names(tmp_path, mini, small_ctc, capsys):
    bases = {mini: WhisperForConditionalGeneration, small_ctc("hubert"): AutoModelForCTC}
    for base, kind in bases.items():
        config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
        adapted = peft.get_peft_model(kind.from_pretrained(base, dtype=torch.float32), config)
        adapted.save_pretrained(folder := tmp_path / kind.__name__)
        for _ in range(2):
            source = resolve_model(str(folder), tmp_path / "kept")
        merged = kind.from_pretrained(source.folder).state_dict()
        torch.testing.assert_close(merged, adapted.merge_and_unload().state_dict())
        assert capsys.readouterr().err.count("Merging") == 1
    settings = json.loads((folder / "adapter_config.json").read_text())
    settings["base_model_name_or_path"] = str(tmp_path / "gone")
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    with pytest.raises(UserError, match=r"is a PEFT adapter for .*gone, which is neither here"):
        resolve_model(str(folder), tmp_path / "kept")


@pytest.mark.parametrize(
    ("kind", "lost", "message"),
    [
        ("whisper", ["*token*", "vocab.json", "merges.txt"], "tokenizer"),
        ("whisper", ["generation_config.json"], "generation_config.json"),
        ("whisper", ["*.safetensors"], "has no weights"),
        ("hubert", ["*token*", "vocab.json"], "vocab.json"),
        ("hubert", ["*processor_config.json"], "preprocessor_config.json"),
    ],
)
def test_a_checkpoint_that_lacks_a_file_is_named_with_it(
    tmp_path, mini, small_ctc, kind, lost, message
):
    whole = mini if kind == "whisper" else small_ctc(kind)
    folder = shutil.copytree(
        whole, tmp_path / "checkpoint-500", ignore=shutil.ignore_patterns(*lost)
    )
    with pytest.raises(UserError, match=f"checkpoint-500.*{message}"):
        api.load(folder, "it", device="cpu")


def test_an_older_fine_tune_needs_no_file_or_key_that_can_be_inferred(tmp_path, tiny):
    ignored = shutil.ignore_patterns("*processor_config.json")
    folder = shutil.copytree(tiny, tmp_path / "old", ignore=ignored)
    generation = json.loads((folder / "generation_config.json").read_text())
    del generation["is_multilingual"]
    (folder / "generation_config.json").write_text(json.dumps(generation))
    clip = speech(SENTENCES[0])
    assert len({api.load(model, "it", device="cpu")(clip).text for model in (folder, TINY)}) == 1


def test_one_process_loads_models_in_any_precisions(small_ctc, monkeypatch):
    monkeypatch.setattr("asrtune.decoding.device.cpu_precision", lambda: "bf16")
    listeners = [api.load(small_ctc("hubert"), precision=p, device="cpu") for p in (None, "fp32")]
    assert len({listen(speech(SENTENCES[0]), times=False).text for listen in listeners}) == 1


def test_mms_gets_the_adapter_of_the_language_and_of_the_texts_script(tmp_path):
    names = ["nob", "tgl", "zlm", "cak-dialect_central", "cak-dialect_western"]
    names += [f"{code}-script_{s}" for code in ("srp", "uzb") for s in ("cyrillic", "latin")]
    (tmp_path / "vocab.json").write_text(json.dumps({name: {"a": 0} for name in names}))
    chosen = [
        adapter_for(tmp_path, language.standard_code(x), None) for x in ("no", "tl", "ms", "uz")
    ]
    assert chosen == ["nob", "tgl", "zlm", "uzb-script_latin"]
    for text, script in {"ljubav": "latin", "љубав": "cyrillic"}.items():
        assert adapter_for(tmp_path, "sr", lambda t=text: [(t, "sr")]) == f"srp-script_{script}"
    with pytest.raises(UserError, match="several adapters for cak"):
        adapter_for(tmp_path, "cak", lambda: [("a", "cak")])


def test_owsm_is_told_zho_for_chinese_where_it_has_both():
    assert language.nearest("zh", ["eng", "cmn", "zho"]) == "zho"
    assert language.nearest("zh", ["eng", "cmn"]) == "cmn"
