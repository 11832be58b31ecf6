# Defaults for the options of run.sh. Paths start at the recipe's folder.
train_config: conf/train.yaml
decode_config: conf/decode.yaml
