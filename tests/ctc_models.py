"""CTC checkpoints with the published layouts and tokenizers, and few random weights."""

import json
import shutil

import torch
import transformers
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModel, AutoModelForCTC

from asrtune.models.source import ModelSource
from random_models import GRANITE, WAV2VEC2

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
WAVEFORM = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
LAYER_NORM = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
KINDS = {
    "wav2vec2": ("wav2vec2", WAVEFORM),
    "xls-r": ("wav2vec2", WAVEFORM | LAYER_NORM),  # published with no head
    "mms": ("wav2vec2", WAVEFORM | LAYER_NORM | {"adapter_attn_dim": 4}),
    "hubert": ("hubert", WAVEFORM),
    "wavlm": ("wavlm", WAVEFORM),
    "data2vec": ("data2vec-audio", WAVEFORM | {"num_conv_pos_embeddings": 3}),
    "conformer": ("wav2vec2-conformer", WAVEFORM),
    "sew": ("sew", WAVEFORM | {"conv_dim": [8] * 13}),
    "w2v-bert": ("wav2vec2-bert", {"output_hidden_size": 16}),  # likewise
    "granite": None,
    "parakeet": None,
}
HEADLESS = ("xls-r", "w2v-bert")


def make(kind, folder):
    torch.manual_seed(0)
    source = ModelSource.resolve(GRANITE if KINDS[kind] is None else WAV2VEC2).folder
    if kind not in HEADLESS:
        for file in source.glob("*.json"):
            shutil.copyfile(file, folder / file.name)
    if kind == "granite":
        config = AutoConfig.from_pretrained(source)
        sizes = {"num_hidden_layers": 4, "num_key_value_heads": 2, "head_dim": 8}
        config.encoder_config.update(SIZES | sizes)
    elif kind == "parakeet":
        (folder / "processor_config.json").unlink()
        sizes = SIZES | {"num_key_value_heads": 2, "subsampling_conv_channels": 4}
        config = AutoConfig.for_model(
            "parakeet_ctc", encoder_config=sizes, vocab_size=16384, pad_token_id=0
        )
        transformers.ParakeetFeatureExtractor().save_pretrained(folder)
    else:
        model_type, settings = KINDS[kind]
        config = AutoConfig.for_model(model_type, **SIZES, **settings, vocab_size=32)
        extractor = "SeamlessM4T" if kind == "w2v-bert" else "Wav2Vec2"
        getattr(transformers, f"{extractor}FeatureExtractor")().save_pretrained(folder)
    model = (AutoModel if kind in HEADLESS else AutoModelForCTC).from_config(config)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):  # so that the output depends on the audio
            module.reset_parameters()
    model.save_pretrained(folder)
    if kind == "mms":
        _add_languages(model, folder)
    return folder


def _add_languages(model, folder):
    italian = ["<pad>", "<s>", "</s>", "<unk>", "|", *"abcdefghijklmnopqrstuvwxyzàèéìòù'"]
    languages = {
        "eng": json.loads((folder / "vocab.json").read_bytes()),
        "ita": {token: n for n, token in enumerate(italian)},
    }
    (folder / "vocab.json").write_text(json.dumps(languages))
    (folder / "tokenizer_config.json").write_text(json.dumps({"target_lang": "eng"}))
    for name, ids in languages.items():
        weights = {key: torch.randn(p.shape) / 4 for key, p in model._get_adapters().items()}
        weights |= {
            "lm_head.weight": torch.randn(len(ids), 16),
            "lm_head.bias": torch.zeros(len(ids)),
        }
        save_file(weights, folder / f"adapter.{name}.safetensors")
