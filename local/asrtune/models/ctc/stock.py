"""Decode a CTC model with plain transformers, and write the example code for its model card."""

from collections.abc import Iterable, Iterator
from typing import Any


def transcribe(
    folder: str, clips: Iterable[Any], language: str | None, base: str | None = None
) -> Iterator[str]:
    import torch
    from transformers import AutoConfig, AutoModelForCTC, AutoProcessor

    processor, config = AutoProcessor.from_pretrained(folder), AutoConfig.from_pretrained(folder)
    # An adapter for a new vocabulary brings its own head.
    model = AutoModelForCTC.from_pretrained(
        base or folder, config=config, dtype="float32", ignore_mismatched_sizes=bool(base)
    )
    if base:
        from peft import PeftModel

        from asrtune.models.lora import allow_adapters

        allow_adapters(model)
        model = PeftModel.from_pretrained(model, folder, torch_device="cpu").merge_and_unload()
    # wav2vec2's tokenizers would skip the blank too early, and join doubled letters.
    skip = not type(processor.tokenizer).__name__.startswith("Wav2Vec2")
    for clip in clips:
        with torch.no_grad():
            logits = model(**processor(audio=clip, sampling_rate=16000, return_tensors="pt")).logits
        text = processor.batch_decode(logits.argmax(-1), skip_special_tokens=skip)[0]
        for special in processor.tokenizer.all_special_tokens:
            text = text.replace(special, "")
        yield text


def example(base: str) -> str:
    if not base:
        return """from transformers import pipeline
recognise = pipeline("automatic-speech-recognition", ".")
print(recognise(audio)["text"])"""
    return f"""from peft import PeftModel
from torch.nn import Identity
from transformers import AutoConfig, AutoFeatureExtractor, AutoModelForCTC, pipeline
config = AutoConfig.from_pretrained(".")
model = AutoModelForCTC.from_pretrained({base}, config=config, ignore_mismatched_sizes=True)
model.get_input_embeddings = Identity  # PEFT asks, and some models would raise
model = PeftModel.from_pretrained(model, ".").merge_and_unload()
parts = {{"tokenizer": ".", "feature_extractor": AutoFeatureExtractor.from_pretrained(".")}}
recognise = pipeline("automatic-speech-recognition", model, **parts)
print(recognise(audio)["text"])"""
