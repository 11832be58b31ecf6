# This recipe's defaults for the options of run.sh.
lang: tr
model: facebook/wav2vec2-xls-r-300m
method: full
train_config: conf/train.yaml
