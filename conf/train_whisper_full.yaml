# Whisper with every weight trained.
# Epochs and batch size follow the corpus, and the learning rate follows the model's width.
# docs/configuration.md lists every key.
lora: null
