# KBLab's settings, for --model openai/whisper-large-v3 --method full on tens of thousands of hours.
quality:
  models: [openai/whisper-large-v3] # they also used a wav2vec2 of the language: add one here
  edge_cer: 0.2
batch_seconds: 30720 # 1,024 windows of 30 s
betas: [0.9, 0.98]
epsilon: 1e-6
weight_decay: 0.01
precision: fp16
activation_checkpointing: yes
windows: {timestamp_share: 0.5, prompt_share: 0.5, bpe_dropout: 0.2}
model_conf: {activation_dropout: 0.1}
augment: {speeds: [1.0], time_masks_per_second: 0, band_masks: 0}
phases:
  light:
    filter: {min: {bleu: 0.2}}
    lr: 7e-5
    max_steps: 150000
    warmup_share: 0.0333 # 5,000 steps
  strict:
    filter: {min: {bleu: 0.7, rouge: 0.7}, max: {head_cer: 0.2, tail_cer: 0.2}}
    lr: 3e-6
    epochs: 1 # our choice
