# OWSM, with --method lora. A value of null is chosen to suit the corpus or the model.
# To change one for an experiment, use --set or --train_config. docs/configuration.md has every key.

epochs: null            # ESPnet's max_epoch
batch_seconds: null     # of audio in an optimiser step, in place of batch_bins and accum_grad
patience: 5             # validations without a gain, after which training stops
keep_best: 3            # ESPnet's keep_nbest_models; these are averaged
seed: 0

lr: null                # the peak rate of AdamW
schedule: constant      # of the learning rate; linear left a small OWSM short of ESPnet's trainer
warmup_share: 0.1       # of all steps
weight_decay: 0.01
max_grad_norm: 1        # ESPnet's grad_clip

lora:
  rank: 16
  alpha: 32
  dropout: 0
  targets: null         # null adapts w_1, w_2 and merge_proj
freeze_layers: 0        # of the encoder's lowest
augment: null           # speed perturbation and SpecAugment, in runs of five epochs or more

windows:
  packed_share: 0       # of clips that share a 30 s window, which cost a small OWSM accuracy
  non_speech_share: 0.08

# docs/owsm.md lists the keys of `model_conf`, such as ctc_weight, and ESPnet's own trainer.
