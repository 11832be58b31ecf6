# This recipe's defaults for the options of run.sh.
lang: sv
model: openai/whisper-small
train_config: conf/train.yaml
