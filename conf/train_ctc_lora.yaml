# A CTC model with LoRA on every linear layer of its encoder's blocks. A new head is trained whole.
# Epochs and batch size follow the corpus. docs/ctc.md lists the keys of `model_conf`.
lora: {}
