# This recipe's defaults for the options of run.sh.
lang: it
model: openai/whisper-tiny
train_config: conf/train.yaml
