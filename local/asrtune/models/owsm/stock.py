"""Decode OWSM and OWSM-CTC with plain ESPnet, and write the example code for a model card."""

from collections.abc import Iterable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import yaml

from asrtune.models.owsm.espnet import require


def transcribe(
    folder: str, clips: Iterable[Any], language: str | None, base: str | None = None
) -> Iterator[str]:
    with chdir(base or folder):  # the config's paths are relative to it
        meta = yaml.safe_load(Path("meta.yaml").read_bytes())
        files = meta["files"] | meta["yaml_files"] | {"lang_sym": f"<{language}>"}
        if is_ctc := b"e_branchformer_ctc" in Path(files["s2t_train_config"]).read_bytes():
            recognise = require("espnet2.bin.s2t_inference_ctc").Speech2TextGreedySearch(**files)
        else:
            recognise = require("espnet2.bin.s2t_inference").Speech2Text(**files, beam_size=1)
        recognise.tokenizer.text2tokens("a")  # make it open its file now, before chdir ends
    if base:
        from peft import PeftModel

        PeftModel.from_pretrained(
            recognise.s2t_model, folder, torch_device="cpu"
        ).merge_and_unload()
    for clip in clips:
        yield recognise.batch_decode(clip) if is_ctc else recognise(clip)[0][3]


def example(language: str | None, base: str, has_decoder: bool) -> str:
    module, kind = ("", "") if has_decoder else ("_ctc", "GreedySearch")
    lines = ["import contextlib, pathlib, yaml"]
    lines.append(f"from espnet2.bin.s2t_inference{module} import Speech2Text{kind}")
    if 'revision="' in base:
        lines.append("from huggingface_hub import snapshot_download")
        base = f"snapshot_download({base})"
    options = f'lang_sym="<{language}>"' + ", beam_size=1" * has_decoder
    lines += [
        f"""with contextlib.chdir({base or '"."'}):  # the config's paths start there""",
        '    meta = yaml.safe_load(pathlib.Path("meta.yaml").read_bytes())',
        f'    recognise = Speech2Text{kind}(**meta["files"], **meta["yaml_files"], {options})',
    ]
    if base:
        lines.insert(2, "from peft import PeftModel")
        lines.append('    recognise.tokenizer.text2tokens("a")  # which opens its file')
        lines.append('PeftModel.from_pretrained(recognise.s2t_model, ".").merge_and_unload()')
    call = "recognise(audio)[0][3]" if has_decoder else "recognise.batch_decode(audio)"
    return "\n".join([*lines, f"print({call})"])
