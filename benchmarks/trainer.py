"""The peer: fine-tune Whisper on a prepared data/ folder with transformers' Seq2SeqTrainer.

`documented` follows transformers' Whisper example: batches of 16 with activation checkpointing.
`packed` is the strongest that it can be made: clips are packed into 30 s windows beforehand, there
is no checkpointing, and it has asrtune's choice of matrix library. Both get fused AdamW, and
asrtune's precision, learning rates, schedule and LoRA shape, which suit a short run.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import kaldiio
import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainerCallback,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)

from asrtune.decoding.device import cpu_precision, use_fastest_matmul
from asrtune.models.whisper.forward import LORA_TARGETS
from asrtune.scoring.error_rate import score

SETUPS: dict[str, dict[str, Any]] = {
    "documented": {"per_device_train_batch_size": 16, "activation_checkpointing": True},
    "packed": {"per_device_train_batch_size": 2},
}
LEARNING_RATES = {"full": 1e-4, "lora": 1e-3}
_PAUSE_SAMPLES, _WINDOW_SAMPLES = 4000, 480_000


class StepClock(TrainerCallback):
    """Adds up the time spent in training steps alone."""

    seconds = 0.0

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        self.seconds -= time.perf_counter()

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.seconds += time.perf_counter()


def load_examples(folder: Path, processor: Any, pack: bool = False) -> list[dict[str, Any]]:
    audio = kaldiio.load_scp(str(folder / "wav.scp"))
    lines = (line.partition(" ") for line in (folder / "text").read_text("utf-8").splitlines())
    clips = [(audio[key][1], text) for key, _, text in lines]
    clips = [clip for clip in clips if len(clip[0]) <= _WINDOW_SAMPLES]
    examples = []
    for samples, text in packed(clips) if pack else clips:
        features = processor.feature_extractor(samples, sampling_rate=16_000).input_features[0]
        labels = processor.tokenizer(f" {text}").input_ids[1:]  # the model adds the start token
        examples.append({"input_features": features, "labels": labels, "text": text})
    return examples


def packed(clips: list[tuple[Any, str]]) -> list[tuple[Any, str]]:
    """In random order, each clip in the first window that has room for it."""
    windows: list[tuple[Any, str]] = []
    for n in np.random.default_rng(0).permutation(len(clips)):
        samples, text = clips[n]
        for place, (held, said) in enumerate(windows):
            if len(held) + _PAUSE_SAMPLES + len(samples) <= _WINDOW_SAMPLES:
                joined = np.concatenate([held, np.zeros(_PAUSE_SAMPLES, held.dtype), samples])
                windows[place] = joined, f"{said} {text}"
                break
        else:
            windows.append(clips[n])
    return windows


def collate(examples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    labels = [torch.tensor(example["labels"]) for example in examples]
    features = np.stack([example["input_features"] for example in examples])
    return {
        "input_features": torch.from_numpy(features),
        "labels": torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--lang", required=True)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--method", choices=LEARNING_RATES, required=True)
    parser.add_argument("--setup", choices=SETUPS, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--batch", type=int, help="in place of the set-up's")
    parser.add_argument("--attention", default="sdpa", choices=("sdpa", "eager"))
    parser.add_argument("--no_validation", action="store_true", help="the last step is the model")
    args = parser.parse_args()
    setup = SETUPS[args.setup] | ({"per_device_train_batch_size": args.batch} if args.batch else {})
    each_epoch = "no" if args.no_validation else "epoch"
    if args.setup == "packed":
        use_fastest_matmul()

    processor = WhisperProcessor.from_pretrained(args.model, language=args.lang, task="transcribe")
    model: Any = WhisperForConditionalGeneration.from_pretrained(
        args.model, dtype=torch.float32, attn_implementation=args.attention
    )
    generation = model.generation_config
    generation.language, generation.task = args.lang, "transcribe"
    generation.forced_decoder_ids = None
    if args.method == "lora":
        torch.manual_seed(0)
        model = get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules=LORA_TARGETS))
    valid = load_examples(args.data / "valid", processor)

    def word_error_rate(output: Any) -> dict[str, float]:
        tokens = [row[row >= 0] for row in output.predictions]
        texts = processor.batch_decode(tokens, skip_special_tokens=True)
        references = {str(n): example["text"] for n, example in enumerate(valid)}
        hypotheses = dict(zip(references, texts, strict=True))
        return {"wer": score(references, hypotheses, args.lang).total.rate("wer")}

    clock = StepClock()
    trainer = Seq2SeqTrainer(
        model=model,
        args=Seq2SeqTrainingArguments(
            output_dir=str(args.out / "checkpoints"),
            num_train_epochs=args.epochs,
            learning_rate=LEARNING_RATES[args.method],
            warmup_steps=0.1,
            optim="adamw_torch_fused",
            activation_checkpointing_kwargs={"use_reentrant": False},
            per_device_eval_batch_size=8,
            eval_strategy=each_epoch,
            save_strategy=each_epoch,
            predict_with_generate=True,
            generation_max_length=225,
            load_best_model_at_end=not args.no_validation,
            metric_for_best_model="wer",
            greater_is_better=False,
            remove_unused_columns=False,
            label_names=["labels"],
            report_to="none",
            use_cpu=True,
            bf16=cpu_precision() == "bf16",
            **setup,
        ),
        train_dataset=load_examples(args.data / "train", processor, pack=args.setup == "packed"),
        eval_dataset=valid,
        data_collator=collate,
        compute_metrics=word_error_rate,
        callbacks=[clock],
    )
    trainer.train()
    final = model.merge_and_unload() if args.method == "lora" else model
    final.save_pretrained(args.out / "model")
    processor.save_pretrained(args.out / "model")
    summary = {"step_seconds": clock.seconds, "valid_wer": trainer.state.best_metric}
    (args.out / "train.json").write_text(json.dumps(summary), encoding="utf-8")


if __name__ == "__main__":
    main()
