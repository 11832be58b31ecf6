# OWSM with LoRA on the feed-forward layers and the merging of branches: w_1, w_2 and merge_proj.
# Epochs and batch size follow the corpus. docs/owsm.md lists the keys of `model_conf`.
lora: {}
