# Whisper with LoRA on every linear layer of the encoder and the decoder.
# Epochs and batch size follow the corpus, and the learning rate follows the model's width.
# docs/configuration.md lists every key.
lora: {}
