# This recipe's defaults for the options of run.sh.
lang: ja
model: espnet/owsm_v3.1_ebf
method: lora
audio_column: "1"
text_column: "2"
text_ctc_column: "3"
train_config: conf/train.yaml
decode_config: conf/decode.yaml
