"""OWSM and OWSM-CTC in ESPnet: a `Stock` function."""

from collections.abc import Iterable, Iterator
from typing import Any


def transcribe(
    folder: str, clips: Iterable[Any], language: str | None, base: str | None = None
) -> Iterator[str]:
    from contextlib import chdir
    from pathlib import Path

    import yaml

    with chdir(base or folder):  # the config's paths start there
        meta = yaml.safe_load(Path("meta.yaml").read_bytes())
        files = meta["files"] | meta["yaml_files"] | {"lang_sym": f"<{language}>"}
        if is_ctc := b"e_branchformer_ctc" in Path(files["s2t_train_config"]).read_bytes():
            from espnet2.bin.s2t_inference_ctc import Speech2TextGreedySearch

            recognise = Speech2TextGreedySearch(**files)
        else:
            from espnet2.bin.s2t_inference import Speech2Text

            recognise = Speech2Text(**files, beam_size=1)
        recognise.tokenizer.text2tokens("a")  # which opens its file at the first use
    if base:
        from peft import PeftModel

        PeftModel.from_pretrained(
            recognise.s2t_model, folder, torch_device="cpu"
        ).merge_and_unload()
    for clip in clips:
        yield recognise.batch_decode(clip) if is_ctc else recognise(clip)[0][3]
