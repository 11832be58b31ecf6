# A CTC model with every weight trained, but for the convolutions that hear the waveform.
# Epochs and batch size follow the corpus. docs/ctc.md lists the keys of `model_conf`.
lora: null
