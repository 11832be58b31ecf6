# OWSM with every weight trained. Its feature statistics and its tokenizer stay as they are.
# Epochs and batch size follow the corpus. docs/owsm.md lists the keys of `model_conf`.
lora: null
