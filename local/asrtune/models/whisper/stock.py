"""Decode Whisper with plain transformers, and write the example code for its model card."""

from collections.abc import Iterable, Iterator
from typing import Any


def transcribe(
    folder: str, clips: Iterable[Any], language: str | None, base: str | None = None
) -> Iterator[str]:
    from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor, GenerationConfig, pipeline

    model = AutoModelForSpeechSeq2Seq.from_pretrained(base or folder, dtype="float32")
    if base:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, folder, torch_device="cpu").merge_and_unload()
        model.generation_config = GenerationConfig.from_pretrained(folder)
    processor = AutoProcessor.from_pretrained(folder)
    parts = {"tokenizer": processor.tokenizer, "feature_extractor": processor.feature_extractor}
    recognise = pipeline("automatic-speech-recognition", model, device="cpu", **parts)
    options = {"num_beams": 1, "max_new_tokens": model.config.max_target_positions - 4}
    for clip in clips:  # for more than 30 s, add return_timestamps=True
        yield recognise(clip, generate_kwargs=options | {"language": language})["text"]


def example(base: str) -> str:
    call = 'print(recognise(audio, return_timestamps=len(audio) > 30 * 16000)["text"])'
    if not base:
        return f"""from transformers import pipeline
recognise = pipeline("automatic-speech-recognition", ".")
{call}"""
    return f"""from peft import PeftModel
from transformers import AutoFeatureExtractor, AutoModelForSpeechSeq2Seq, GenerationConfig, pipeline
model = AutoModelForSpeechSeq2Seq.from_pretrained({base})
model = PeftModel.from_pretrained(model, ".").merge_and_unload()
model.generation_config = GenerationConfig.from_pretrained(".")
parts = {{"tokenizer": ".", "feature_extractor": AutoFeatureExtractor.from_pretrained(".")}}
recognise = pipeline("automatic-speech-recognition", model, **parts)
{call}"""
