"""transformers' Trainer on a CTC model, as its speech recognition example sets it up."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import peft
import torch
from transformers import (
    AutoFeatureExtractor,
    AutoModelForCTC,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    Wav2Vec2CTCTokenizer,
)

from asrtune.corpus.datadir import Utterance, read_datadir
from asrtune.corpus.kaldi import read_values
from asrtune.decoding.device import cpu_precision, use_fastest_matmul
from asrtune.scoring.error_rate import score
from asrtune.scoring.normalise import normalise

_NO_DROPOUT = dict.fromkeys(
    (
        "attention_dropout",
        "activation_dropout",
        "feat_proj_dropout",
        "hidden_dropout",
        "final_dropout",
        "layerdrop",
    ),
    0.0,
)
_LORA_TARGETS = ["q_proj", "k_proj", "v_proj", "out_proj", "intermediate_dense", "output_dense"]
_EPOCHS, _WARMUP_STEPS = 15, 20  # the example warms up for 500, which here would be 20 epochs


class Race(TrainerCallback):
    """Times the steps, and stops at the target or at the limit."""

    def __init__(self, validate: Any, args: argparse.Namespace) -> None:
        self._validate, self._args = validate, args
        self.seconds, self.checks = 0.0, list[tuple[float, float]]()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._started = time.perf_counter()

    def on_step_end(self, _: Any, state: Any, control: Any, **__: Any) -> None:
        self.seconds += time.perf_counter() - self._started
        is_late = self.seconds > 60 * self._args.minutes
        if self._args.target and (is_late or state.global_step % self._args.check_every == 0):
            self.checks.append((self.seconds, self._validate()))
            print(f"step {state.global_step}, {self.seconds:.0f} s: CER {self.checks[-1][1]:.1f}")
            control.should_training_stop = is_late or self.checks[-1][1] <= self._args.target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path, help="exp/TAG after stage 2, whose clips are used")
    parser.add_argument("out", type=Path)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--method", choices=("full", "lora"), default="full")
    parser.add_argument("--target", type=float, help="CER to reach with a new head; else one epoch")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--check_every", type=int, default=26, help="steps")
    args = parser.parse_args()
    settings = json.loads((args.experiment / "experiment.json").read_bytes())
    source, lang, data = (
        settings["source"]["folder"],
        settings["lang"],
        args.experiment.parents[1] / "data",
    )
    left_out = read_values(args.experiment / "stats/left_out")
    clips, valid = (
        [u for u in read_datadir(data / "train") if u.id not in left_out],
        read_datadir(data / "valid"),
    )

    extractor, head = AutoFeatureExtractor.from_pretrained(source), {}
    if args.target:
        tokenizer = _new_tokenizer([normalise(u.text, lang) for u in clips], args.out)
        head = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    else:
        tokenizer = AutoTokenizer.from_pretrained(source, do_lower_case=True)
    model = AutoModelForCTC.from_pretrained(
        source,
        ignore_mismatched_sizes=True,
        ctc_loss_reduction="mean",
        ctc_zero_infinity=True,
        **_NO_DROPOUT,
        **head,
    )
    model.freeze_feature_encoder()
    if args.method == "lora":
        adapters = peft.LoraConfig(r=16, lora_alpha=32, target_modules=_LORA_TARGETS)
        model = peft.get_peft_model(model, adapters)

    def features(u: Utterance) -> Any:
        return extractor(u.load(), sampling_rate=16_000).input_values[0]

    def collate(items: list[dict[str, Any]]) -> dict[str, Any]:
        batch = extractor.pad(
            [{"input_values": item["input_values"]} for item in items], return_tensors="pt"
        )
        labels = [torch.tensor(item["labels"]) for item in items]
        return {**batch, "labels": torch.nn.utils.rnn.pad_sequence(labels, True, -100)}

    def validate() -> float:
        model.eval()
        with torch.inference_mode():
            paths = {
                u.id: model(torch.tensor(features(u))[None]).logits[0].argmax(-1) for u in valid
            }
        texts = {key: tokenizer.decode(path) for key, path in paths.items()}
        return score({u.id: u.text for u in valid}, texts, lang).total.rate("cer")

    use_fastest_matmul()
    race = Race(validate, args)
    Trainer(
        model=model,
        args=TrainingArguments(
            output_dir=args.out,
            per_device_train_batch_size=args.batch,
            train_sampling_strategy="group_by_length",
            learning_rate=3e-4,
            warmup_steps=_WARMUP_STEPS,
            num_train_epochs=_EPOCHS if args.target else 1,
            gradient_checkpointing=bool(args.target),
            use_cpu=True,
            bf16=cpu_precision() == "bf16",
            optim="adamw_torch_fused",
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        ),
        train_dataset=[
            {"input_values": features(u), "labels": tokenizer(normalise(u.text, lang)).input_ids}
            for u in clips
        ],
        data_collator=collate,
        processing_class=extractor,
        callbacks=[race],
    ).train()
    summary = {"step_seconds": race.seconds, "checks": race.checks}
    (args.out / "train.json").write_text(json.dumps(summary), encoding="utf-8")


def _new_tokenizer(texts: list[str], folder: Path) -> Any:
    tokens = [*sorted(set("".join(texts).replace(" ", "|"))), "[UNK]", "[PAD]"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(
        json.dumps({t: n for n, t in enumerate(tokens)}), encoding="utf-8"
    )
    return Wav2Vec2CTCTokenizer(folder / "vocab.json", unk_token="[UNK]", pad_token="[PAD]")


if __name__ == "__main__":
    main()
